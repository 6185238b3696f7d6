"""What each row of a study sets, and what it varies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args

from msda_dist.config.keys import check_key
from msda_dist.config.plugins import find_method
from msda_dist.errors import InputError
from msda_dist.settings import Values
from msda_dist.studies.folder import Kind
from msda_dist.studies.search import values_at
from msda_dist.studies.spec import CROSSED, Design, Spec


@dataclass(frozen=True)
class Layout:
    method: str
    variant: str | None
    shared: Values
    """The settings of all the method's rows."""
    own: Values
    """The variant's."""
    kind: Kind
    axes: dict[str, Any]
    size: int
    """The number of candidates, before equal ones are merged."""

    def settings(self) -> Iterator[Values]:
        """Those of each candidate. Of a search, only the low end of its space."""
        axes = self.axes
        if self.kind == "grid":
            yield from (dict(zip(axes, each, strict=True)) for each in product(*axes.values()))
        elif self.kind == "sensitivity":
            yield {}
            yield from ({key: value} for key, values in axes.items() for value in values)
        else:
            yield values_at(axes, {key: getattr(each, "low", 0) for key, each in axes.items()})


def layouts(spec: Spec, methods: list[str], overrides: Values) -> list[Layout]:
    if len({find_method(method).name for method in methods}) < len(methods):
        raise InputError("Two of the study's methods have the same `name`. Rename one.")
    _check_keys(spec, methods)
    _check_keys(Design(settings=overrides), methods)
    for method, design in spec.per_method.items():
        find_method(method)
        _check_keys(design, [method])
    return [layout for method in methods for layout in _of_method(spec, method, overrides)]


def _of_method(spec: Spec, method: str, overrides: Values) -> Iterator[Layout]:
    own = spec.per_method.get(method, Design())
    by_kind = {k: _for(method, getattr(spec, k)) | getattr(own, k) for k in get_args(Kind)}
    kind, *more = [kind for kind, axes in by_kind.items() if axes] or ["grid"]
    if more:
        raise InputError(f"{method} has both `{kind}` and `{more[0]}`. Give it one of them.")
    if kind != "sensitivity" and (pinned := sorted(by_kind[kind].keys() & overrides.keys())):
        where = f"per_method.{method}.{kind}" if pinned[0] in getattr(own, kind) else kind
        raise InputError(f"The study varies {pinned[0]}. Write {where}.{pinned[0]}=A,B,…")
    shared = _for(method, spec.settings) | own.settings | _for(method, overrides)
    variants = {name: _for(method, values) for name, values in spec.variants.items()} | own.variants
    for variant, values in [(None, {}), *(each for each in variants.items() if each[1])]:
        axes = {key: axis for key, axis in by_kind[kind].items() if key not in values}
        if kind == "space" and axes:
            yield Layout(method, variant, shared, values, kind, axes, spec.search.trials)
        elif kind == "sensitivity":
            yield Layout(
                method, variant, shared, values, kind, axes, 1 + sum(map(len, axes.values()))
            )
        else:
            yield Layout(
                method, variant, shared, values, "grid", axes, math.prod(map(len, axes.values()))
            )


def _check_keys(design: Design, methods: list[str]) -> None:
    """A method's option may be given to all `methods`, if at least one of them has it."""
    parts = design.settings, design.grid, design.sensitivity, design.space
    for key in (key for part in (*parts, *design.variants.values()) for key in part):
        if key in CROSSED:
            raise InputError(f"A study sets {key} through `{CROSSED[key]}:`. Move it there.")
        if key == "run.dir":
            raise InputError("A study's trials go under --out. Take out run.dir.")
        owner = next((each for each in methods if _for(each, {key: None})), methods[-1])
        check_key(key, find_method(owner))


def _for(method: str, values: Values) -> Values:
    """Without the options of other methods."""
    options = {f"method.{name}" for name in find_method(method).Options.model_fields}
    return {k: v for k, v in values.items() if k in options or not k.startswith("method.")}
