"""The base of every config section. Each component declares its section beside its code."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

Values = dict[str, Any]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


S = TypeVar("S", bound=Settings)


def updated(settings: S, values: Values) -> S:
    """A copy with other `values`. Unlike pydantic's `model_copy`, this validates them."""
    given = {name: value for name, value in settings if name in settings.model_fields_set}
    return type(settings)(**given | values)


@dataclass(frozen=True)
class Added:
    """Marks a key that is younger than its section: `Annotated[int, Added(before=1)] = 4`.

    What was stored without the key gets `before`, whatever the default. At that value the key is
    left out of a run's identity, so it renames nothing.
    """

    before: Any
    """The value that gives the behaviour from before the key existed."""


def declared(section: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each dotted key of a section and its subsections, with its declaration."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from declared(field.annotation, f"{prefix}{name}.")
        elif field.annotation is not Any:  # Such a section's class is chosen as it is read.
            yield prefix + name, field


def added(section: type[Settings], prefix: str = "") -> Values:
    """The `before` of each key that is marked `Added`, as JSON holds it."""
    return {
        key: to_jsonable_python(mark.before)
        for key, field in declared(section, prefix)
        for mark in field.metadata
        if isinstance(mark, Added)
    }


def without_added(values: Values, before: Values) -> Values:
    """Leave out the keys that have their old value, so that a hash of `values` does not change.

    A null that is not the old value becomes text, because hashes and comparisons skip nulls.
    """
    return {
        key: "null" if key in before and value is None else value
        for key, value in values.items()
        if key not in before or value != before[key]
    }


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _allow_any_absolute_path(value: Any, validate: Callable[[Any], str]) -> str:
    """A parent folder may have a name that is not UTF-8, which pydantic refuses."""
    is_absolute = isinstance(value, str) and value.startswith("/")
    return os.fsdecode(os.fsencode(value)) if is_absolute else validate(value)


PathOrUrl = Annotated[str, Field(min_length=1), WrapValidator(_allow_any_absolute_path)]

CommaSeparated = BeforeValidator(_split_commas)
"""Lets a list be typed as `a,b` as well as `[a, b]`."""

Fraction = Annotated[float, Field(ge=0, le=1)]

Weights = Annotated[bool | str, Field(union_mode="left_to_right")]
"""`true`, `false`, or the path of a weights file."""

Switch = Annotated[bool | None, AfterValidator(lambda value: value or None)]
"""A boolean whose false is stored as null, so that both spellings give one identity."""
