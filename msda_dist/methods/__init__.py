"""One file per method. A file here that defines a `Method` with a `name` registers it."""

import importlib
import pkgutil
from functools import cache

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
