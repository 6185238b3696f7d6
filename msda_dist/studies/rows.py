"""What each row of a study sets, and what it varies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import get_args

from msda_dist.config.keys import check_key
from msda_dist.config.plugins import find_method
from msda_dist.errors import InputError
from msda_dist.settings import Values
from msda_dist.studies.folder import Kind
from msda_dist.studies.search import low_end, values_at
from msda_dist.studies.spec import LIST_FOR_KEY, Design, Spec


@dataclass(frozen=True)
class RowSpec:
    method: str
    variant: str | None
    method_settings: Values
    """The settings that all of the method's rows have."""
    variant_settings: Values
    kind: Kind
    axes: Values
    """The choices or the range of each key that the row varies."""
    size: int
    """The number of candidates, before equal ones are merged."""

    def settings(self) -> Iterator[Values]:
        """Yield each candidate's values. A search yields only the low end of its space."""
        axes = self.axes
        if self.kind == "grid":
            yield from (dict(zip(axes, point, strict=True)) for point in product(*axes.values()))
        elif self.kind == "sensitivity":
            yield {}
            yield from ({key: value} for key, values in axes.items() for value in values)
        else:
            yield values_at(axes, low_end(axes))


def row_specs(spec: Spec, methods: list[str], overrides: Values) -> list[RowSpec]:
    if len({find_method(method).name for method in methods}) < len(methods):
        raise InputError("Two of the study's methods have the same `name`. Rename one.")
    _check_keys(spec, methods)
    _check_keys(Design(settings=overrides), methods)
    for method, design in spec.per_method.items():
        find_method(method)
        _check_keys(design, [method])
    return [row for method in methods for row in _rows_of_method(spec, method, overrides)]


def _rows_of_method(spec: Spec, method: str, overrides: Values) -> Iterator[RowSpec]:
    design = spec.per_method.get(method, Design())
    by_kind = {
        kind: _for_method(method, getattr(spec, kind)) | getattr(design, kind)
        for kind in get_args(Kind)
    }
    kind, *more = [kind for kind, axes in by_kind.items() if axes] or ["grid"]
    if more:
        raise InputError(f"{method} has both `{kind}` and `{more[0]}`. Give it one of them.")
    if kind != "sensitivity" and (pinned := sorted(by_kind[kind].keys() & overrides.keys())):
        where = f"per_method.{method}.{kind}" if pinned[0] in getattr(design, kind) else kind
        raise InputError(f"The study varies {pinned[0]}. Write {where}.{pinned[0]}=A,B,…")
    shared = _for_method(method, spec.settings) | design.settings | _for_method(method, overrides)
    variants = {name: _for_method(method, values) for name, values in spec.variants.items()}
    variants = {name: values for name, values in (variants | design.variants).items() if values}
    for variant, values in [(None, {}), *variants.items()]:
        axes = {key: axis for key, axis in by_kind[kind].items() if key not in values}
        lengths = (len(axis) for axis in axes.values())
        if kind == "space" and axes:
            yield RowSpec(method, variant, shared, values, kind, axes, spec.search.trials)
        elif kind == "sensitivity":
            yield RowSpec(method, variant, shared, values, kind, axes, 1 + sum(lengths))
        else:
            yield RowSpec(method, variant, shared, values, "grid", axes, math.prod(lengths))


def _check_keys(design: Design, methods: list[str]) -> None:
    """A method's option may be given to all `methods`, if at least one of them has it."""
    parts = design.settings, design.grid, design.sensitivity, design.space
    for key in (key for part in (*parts, *design.variants.values()) for key in part):
        if key in LIST_FOR_KEY:
            raise InputError(f"A study sets {key} through `{LIST_FOR_KEY[key]}:`. Move it there.")
        if key == "run.dir":
            raise InputError("A study's trials go under --out. Take out run.dir.")
        owner = next((name for name in methods if _for_method(name, {key: None})), methods[-1])
        check_key(key, find_method(owner))


def _for_method(method: str, values: Values) -> Values:
    """Leave out the options of other methods."""
    options = {f"method.{name}" for name in find_method(method).Options.model_fields}
    return {k: v for k, v in values.items() if k in options or not k.startswith("method.")}
