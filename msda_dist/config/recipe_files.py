"""Reading recipes and `key=value` words. Values stay text until the schema says what they are.

So `1e-3` is a number and a domain called `no` or `007` keeps its name, which YAML's own guesses
would both get wrong.
"""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from msda_dist.config.plugins import check_trusted
from msda_dist.config.schema import FORMAT_VERSION, flatten
from msda_dist.errors import InputError, unknown
from msda_dist.storage.files import check_version, typed_path

MAX_RECIPE_BYTES = 2**20
_MAX_VALUES, _MAX_CHARACTERS, _MAX_LEVELS = 200_000, 20_000_000, 20

_RECORDS = "run.json", "study.json", "plan.json"
"""The files that mark the folder of a run, of a study and of `msda adapt`."""
_BUILT_IN = files("msda_dist.config") / "recipes"


class _Loader(yaml.BaseLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _check_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise _invalid(f"'{key.value}' appears twice", key)
            seen.add(key.value)
            key.tag = self.DEFAULT_SCALAR_TAG  # A key is text, even `null` or none at all.
        mapping = super().construct_mapping(node, deep)
        return {k: _templates(v) if _is_prompts(k) else v for k, v in mapping.items()}


def _check_size(root: yaml.Node) -> None:
    """An alias counts each time it is used: a few lines of them can stand for billions.

    A value's characters include those of the keys above it, which make its dotted key.
    """
    pending, values, characters = [(root, 0, 0)], 0, 0
    while pending:
        node, level, key_length = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            characters += key_length + len(node.value)
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, level + 1, key_length) for item in node.value]
            values += len(node.value)
        else:
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _invalid("a key is a list or a mapping", key)
                pending.append((value, level + 1, key_length + len(key.value)))
            values += len(node.value)
        if values > _MAX_VALUES or characters > _MAX_CHARACTERS or level > _MAX_LEVELS:
            raise _invalid(
                f"it has too many values; the limits are {_MAX_VALUES:,} values, "
                f"{_MAX_CHARACTERS:,} characters and {_MAX_LEVELS} levels"
            )


def _invalid(problem: str, node: yaml.Node | None = None) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, problem, node.start_mark if node else None)


def _is_prompts(key: object) -> bool:
    return key in ("prompts", "model.prompts")


def _templates(value: Any) -> Any:
    """YAML reads the template `{}`, a class's name alone, as an empty mapping."""
    if isinstance(value, list):
        return list(map(_templates, value))
    return "{}" if value == {} else value


_Loader.add_implicit_resolver("!null", re.compile("^(~|null|Null|NULL|None|)$"), [*"~nN", ""])
_Loader.add_constructor("!null", lambda loader, node: None)


def built_in_recipes() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _BUILT_IN.iterdir())


def is_built_in(name: str) -> bool:
    return name in built_in_recipes() and not typed_path(name).is_file()


def read_recipe(name: str, runs_its_method: bool = True) -> dict[str, Any]:
    """Read the file of that name if there is one, and otherwise the built-in recipe.

    A recipe that a run or a study stored may be another person's, so its method must be trusted.
    """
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
    recipe = read_document(content, name, FORMAT_VERSION, "recipe", "sections such as `data:`")
    if runs_its_method and path.is_file() and _is_stored(path):
        check_trusted(str(dict(flatten(recipe)).get("method.name")), name)
    return recipe


def _is_stored(path: Path) -> bool:
    return any(path.with_name(record).exists() for record in _RECORDS)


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
        try:
            value = _parse(text, key)
        except InputError:  # Text may start with a bracket too.
            if _is_prompts(key) and text.startswith("[") and text.endswith("]"):
                raise InputError(
                    f"{key}: put each template of a list in quotes, as in ['a {{}}', '{{}}']."
                ) from None
        else:
            if value != {}:  # An empty mapping would set nothing, and so pass unchecked.
                return key, _templates(value) if _is_prompts(key) else value
    return key, text


def _parse(content: bytes | str, where: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line} is not valid YAML: {error.problem}.") from None
    except RecursionError:
        raise InputError(f"{where} is nested too deeply: the limit is {_MAX_LEVELS}.") from None
    except yaml.YAMLError:
        raise InputError(f"{where} is not YAML text. Save it as UTF-8.") from None
