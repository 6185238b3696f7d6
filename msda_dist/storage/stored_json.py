"""Parsing JSON that was stored, and so may be damaged or another person's."""

import json
from typing import Any

from yaml.representer import Representer, SafeRepresenter

from msda_dist.errors import InputError

MAX_DEPTH = 64
"""Far above what we write, and far below what would overflow the stack of a later reader."""


class MissingField(InputError, KeyError):
    """Also a `KeyError`, so that a reader with a better message or a fallback can catch it."""

    __str__ = InputError.__str__


class _Fields(dict[str, Any]):
    def __init__(self, fields: Any = (), where: str = "A stored file") -> None:
        """`dataclasses.asdict` copies a mapping by calling its type, as it would `dict`."""
        super().__init__(fields)
        self._where = where

    def __missing__(self, key: str) -> Any:
        raise MissingField(f"{self._where} is damaged: it lacks '{key}'. Restore it.")


# PyYAML, with which MLflow writes a model's metadata, takes no subclass of `dict` by itself.
for _representer in SafeRepresenter, Representer:
    _representer.add_representer(_Fields, SafeRepresenter.represent_dict)


def parse_json(content: bytes | str, where: str | None = None) -> Any:
    """Raise `ValueError` unless `content` is JSON that is nested at most `MAX_DEPTH` deep.

    With `where`, the file's name, a field that is looked up and absent raises `MissingField`.
    """
    too_deep = ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    try:
        value = json.loads(content, object_hook=(lambda o: _Fields(o, where)) if where else None)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    raise too_deep
