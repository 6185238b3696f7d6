"""Checking that a config key exists, and listing all keys for the reference."""

from functools import cache
from typing import Any

from msda_dist.config.schema import Config, stage_settings
from msda_dist.errors import InputError, nearest
from msda_dist.methods import registry
from msda_dist.methods.base import Method
from msda_dist.settings import Settings, declared

_MAGNITUDES = "augment.magnitudes."


@cache
def _keys(section: type[Settings], prefix: str = "") -> list[str]:
    return list(dict(declared(section, prefix)))


def check_key(key: str, method: type[Method]) -> None:
    keys = [*_keys(Config), *_keys(method.Options, "method.")]
    if key.startswith("stage"):
        keys += _keys(stage_settings(), "stages.")
    if key.startswith(_MAGNITUDES) and key.count(".") == 2:
        return
    if method.source and key.startswith("optim.rates.") and key.count(".") == 2:
        return  # A user's method names its groups only once it is built.
    if key + "." == _MAGNITUDES:
        raise InputError(f"Set one range at a time, such as {_MAGNITUDES}rotate=-10,10.")
    if key in keys:
        return
    if inside := [known for known in keys if known.startswith(key + ".")]:
        raise InputError(f"'{key}' is a section. Set one of its keys, such as {inside[0]}.")
    if owners := [n for n, kind in registry().items() if key in _keys(kind.Options, "method.")]:
        options = ", ".join(name for name in _keys(method.Options) if name != "name") or "none"
        listed = " and ".join(filter(None, (", ".join(owners[:-1]), owners[-1])))
        raise InputError(f"{key} is an option of {listed}. {method.name} has: {options}.")
    same_ending = [known for known in keys if known.rpartition(".")[2] == key.rpartition(".")[2]]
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
    tables["Keys of the stages"] = described(stage_settings(), "stages.")
    for name, method_class in registry().items():
        tables[f"Keys of `method.name={name}`"] = described(method_class.Options, "method.")
    lines = []
    for title, keys in tables.items():
        lines += ["", f"## {title}", "", "| key | default | meaning |", "|---|---|---|"]
        for row in keys:
            lines += [f"| `{row['key']}` | {_default_text(row['default'])} | {row['meaning']} |"]
    return "\n".join(lines[1:])


def _default_text(default: Any) -> str:
    if default is None or default == {}:
        return ""
    if isinstance(default, tuple):
        return ", ".join(default)
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"
