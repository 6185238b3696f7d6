"""Every config key, with its declaration."""

from functools import cache
from typing import Any

from msda_dist.config.schema import Config
from msda_dist.errors import InputError, nearest
from msda_dist.methods import registry
from msda_dist.methods.base import Method
from msda_dist.settings import Settings, declared

_OPEN_ENDED = "augment.magnitudes."


@cache
def _keys(section: type[Settings], prefix: str = "") -> list[str]:
    return list(dict(declared(section, prefix)))


def check_key(key: str, method: type[Method]) -> None:
    keys = [*_keys(Config), *_keys(method.Options, "method.")]
    if key.startswith(_OPEN_ENDED) and key.count(".") == 2:
        return
    if method.source and key.startswith("optim.rates.") and key.count(".") == 2:
        return  # A user's own method names its groups only once it is built.
    if key + "." == _OPEN_ENDED:
        raise InputError(f"Set one range at a time, such as {_OPEN_ENDED}rotate=-10,10.")
    if key in keys:
        return
    if inside := [each for each in keys if each.startswith(key + ".")]:
        raise InputError(f"'{key}' is a section. Set one of its keys, such as {inside[0]}.")
    if owners := [
        n for n, method_class in registry().items() if key in _keys(method_class.Options, "method.")
    ]:
        own = ", ".join(each for each in _keys(method.Options) if each != "name") or "none"
        listed = " and ".join(filter(None, (", ".join(owners[:-1]), owners[-1])))
        raise InputError(f"{key} is an option of {listed}. {method.name} has: {own}.")
    same_ending = [each for each in keys if each.rpartition(".")[2] == key.rpartition(".")[2]]
    raise InputError(f"Unknown key '{key}'. Did you mean '{nearest(key, same_ending or keys)}'?")


def described(section: type[Settings], prefix: str = "") -> list[dict[str, Any]]:
    return [
        {
            "key": key,
            "default": field.default,
            "meaning": " ".join((field.description or "").split()),
        }
        for key, field in declared(section, prefix)
        if key != "method.name"
    ]


def reference() -> str:
    """Markdown tables of all keys, which also read well in a terminal."""
    tables = {"Keys of every run": described(Config)}
    for name, method_class in registry().items():
        tables[f"Keys of `method.name={name}`"] = described(method_class.Options, "method.")
    lines = []
    for title, keys in tables.items():
        lines += ["", f"## {title}", "", "| key | default | meaning |", "|---|---|---|"]
        lines += [f"| `{k['key']}` | {_typed(k['default'])} | {k['meaning']} |" for k in keys]
    return "\n".join(lines[1:])


def _typed(default: Any) -> str:
    if default is None or default == {}:
        return ""
    if isinstance(default, tuple):
        return ", ".join(default)
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"
