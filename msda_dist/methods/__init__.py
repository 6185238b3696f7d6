"""One file per method. A file here that defines a `Method` with a `name` registers it."""

import importlib
import pkgutil
from functools import cache

from msda_dist.errors import InputError, unknown
from msda_dist.methods import outside
from msda_dist.methods.base import Method


@cache
def registry() -> dict[str, type[Method]]:
    """The built-in methods."""
    found = {}
    for file in pkgutil.iter_modules(__path__):
        for value in vars(importlib.import_module(f"{__name__}.{file.name}")).values():
            if isinstance(value, type) and issubclass(value, Method) and "name" in vars(value):
                found[value.name] = value
    return dict(sorted(found.items()))


def check_name(name: str) -> None:
    if name not in registry() and not outside.is_outside(name):
        raise InputError(unknown("method", name, [*registry(), *outside.installed()]))


def find_method(name: str) -> type[Method]:
    """A built-in method, or a user's own."""
    check_name(name)
    if name in registry():
        return registry()[name]
    if (kind := outside.find(name)).name in registry():
        raise InputError(f"{name} calls itself '{kind.name}', as one of ours does. Rename it.")
    return kind


def built_in_parent(kind: type[Method]) -> str | None:
    """The method that a user's own extends. A recipe's settings for that one apply to it."""
    parents = (each.name for each in kind.__mro__ if each in registry().values())  # type: ignore[attr-defined]
    return next(parents, None) if kind.source else None
