"""The base of every config section. Each component declares its own section beside it."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


CommaSeparated = BeforeValidator(_split_commas)
"""Lets a list be typed as `a,b` as well as `[a, b]`."""

Fraction = Annotated[float, Field(ge=0, le=1)]

Weights = Annotated[bool | str, Field(union_mode="left_to_right")]
"""`true`, `false`, or the path of a weights file."""

Switch = Annotated[bool | None, AfterValidator(lambda value: value or None)]
"""Off is stored as null, as it is in the runs that are older than the key."""
