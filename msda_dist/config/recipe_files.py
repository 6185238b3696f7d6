"""Reading recipes and `key=value` words. Values stay text until the schema says what they are.

So `1e-3` is a number and a domain called `no` or `007` keeps its name, which YAML's own guesses
would both get wrong.
"""

import re
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from msda_dist.config.schema import FORMAT_VERSION
from msda_dist.errors import InputError, unknown
from msda_dist.storage.files import check_version, typed_path

MAX_RECIPE_BYTES = 2**20
_MOST_VALUES, _MOST_LEVELS = 200_000, 20

_BUILT_IN = files("msda_dist.config") / "recipes"


class _Loader(yaml.BaseLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """An alias counts each time it is used: a few lines of them can stand for billions."""
        pending, count = [(node, 0)], 0
        while pending:
            each, level = pending.pop()
            if isinstance(each, yaml.CollectionNode):
                pending += [(v[1] if isinstance(v, tuple) else v, level + 1) for v in each.value]
                count += len(each.value)
            if count > _MOST_VALUES or level > _MOST_LEVELS:
                limits = f"the limits are {_MOST_VALUES:,}, and {_MOST_LEVELS} levels deep"
                raise yaml.MarkedYAMLError(None, None, f"it has too many values; {limits}")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' appears twice", key.start_mark
                )
            seen.add(str(key.value))
            key.tag = self.DEFAULT_SCALAR_TAG  # A key is text, even `null` or none at all.
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("!null", re.compile("^(~|null|Null|NULL|None|)$"), [*"~nN", ""])
_Loader.add_constructor("!null", lambda loader, node: None)


def built_in_recipes() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _BUILT_IN.iterdir())


def is_built_in(name: str) -> bool:
    return name in built_in_recipes() and not typed_path(name).is_file()


def read_recipe(name: str) -> dict[str, Any]:
    """Read the file of that name if there is one, and otherwise the built-in recipe."""
    path = typed_path(name)
    if path.is_file():
        content = read_limited(path, "recipe")
    elif name in built_in_recipes():
        content = (_BUILT_IN / f"{name}.yaml").read_bytes()
    elif path.is_dir():
        raise InputError(
            f"{name} is a folder. Give shards as data.root={name}, or a run's config.yaml."
        )
    elif path.suffix or "/" in name:
        raise InputError(f"There is no recipe file {name}. Write settings as key=value.")
    else:
        raise InputError(unknown("recipe", name, built_in_recipes()))
    return read_document(content, name, FORMAT_VERSION, "recipe", "sections such as `data:`")


def read_limited(path: Path, what: str) -> bytes:
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is too large for a {what}: the limit is 1 MiB.")
    return path.read_bytes()


def read_document(content: bytes, name: str, version: int, what: str, hint: str) -> dict[str, Any]:
    """A YAML mapping, whose `format_version` is checked and taken out."""
    document = _parse(content, name) or {}
    if not isinstance(document, dict):
        raise InputError(f"{name} is not a {what}. It should hold {hint}.")
    stored = str(document.pop("format_version", ""))
    check_version(int(stored) if stored.isdecimal() else None, version, name)
    return document


def read_mapping(path: Path, hint: str) -> dict[str, Any]:
    """A user's YAML file that is no format of ours, and so has no version."""
    document = _parse(read_limited(path, "YAML file"), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold {hint}.")
    return document


def read_word(word: str) -> tuple[str, Any]:
    key, _, text = (part.strip() for part in word.partition("="))
    if text in ("", "null", "None") or text.startswith(("[", "{", '"', "'")):
        with suppress(InputError):  # Text may start with a bracket too.
            return key, _parse(text, key)
    return key, text


def _parse(content: bytes | str, where: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{where} is not YAML text. Save it as UTF-8.") from None
