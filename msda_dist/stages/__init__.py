"""One file per stage. A file here that defines a `Stage` with a `name` registers it."""

import importlib
import pkgutil
from functools import cache

from msda_dist.stages.base import Stage


@cache
def registry() -> dict[str, type[Stage]]:
    found = {}
    for file in pkgutil.iter_modules(__path__):
        for value in vars(importlib.import_module(f"{__name__}.{file.name}")).values():
            if isinstance(value, type) and issubclass(value, Stage) and "name" in vars(value):
                found[value.name] = value
    return dict(sorted(found.items()))
