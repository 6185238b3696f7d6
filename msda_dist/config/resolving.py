"""A checked config from, in turn: defaults, any parent run, a recipe, and overrides."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import yaml
from pydantic import ValidationError

from msda_dist.config.default_norm import default_norm
from msda_dist.config.defaults import CONFIG, DEFAULT_METHOD, Defaults, is_resolved
from msda_dist.config.keys import check_key
from msda_dist.config.papers import papers, stated_in
from msda_dist.config.plugins import (
    built_in_parent,
    canonical,
    check_name,
    check_trusted,
    find_method,
)
from msda_dist.config.recipe_files import is_built_in, read_recipe, read_word
from msda_dist.config.schema import (
    FORMAT_VERSION,
    FROM,
    PATH_KEYS,
    Command,
    Config,
    added_to_config,
    flatten,
    nest,
    stage_settings,
)
from msda_dist.data.settings import DEMO_ROOT
from msda_dist.errors import InputError, unknown
from msda_dist.methods.base import Method
from msda_dist.runs import stored_run
from msda_dist.runs.stored_model import stored_model, weights_file
from msda_dist.settings import Values, added, updated
from msda_dist.storage import urls
from msda_dist.storage.files import is_file, typed_path

_MAY_BE_REMOTE = "data.root", "run.dir"


def config_from_words(words: Sequence[str]) -> Config:
    """The config for a command line of the form `[RECIPE] [key=value ...]`."""
    names = [word for word in words if "=" not in word or is_file(word)]
    overrides = dict(read_word(word) for word in words if word not in names)
    if len(names) > 1:
        raise InputError(
            f"Expected one recipe, and got: {' '.join(map(urls.public, names))}. "
            "Write settings as key=value, with no spaces and no dashes."
        )
    return config_from(names[0] if names else None, overrides)


def as_overrides(settings: Mapping[str, Any]) -> Values:
    """A program's settings by dotted key, with paths as text."""
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in flatten(settings)}


def config_from(recipe: str | None, settings: Mapping[str, Any]) -> Config:
    """Without a recipe, `data.root` or `train.from`, the recipe is the demo."""
    overrides = as_overrides(settings)
    if not (recipe or overrides.get(FROM)) and overrides.get("data.root", DEMO_ROOT) == DEMO_ROOT:
        recipe = "demo"
    if not recipe or is_built_in(recipe):
        return resolve(recipe or {}, overrides)
    config = resolve(read_recipe(recipe, runs_its_method="method.name" not in overrides), overrides)
    config._command = replace(config.command, file=typed_path(recipe).resolve())
    return config


def resolve(
    recipe: str | Mapping[str, Any],
    overrides: Values,
    method_class: type[Method] | None = None,
    defaults: Defaults | None = None,
) -> Config:
    """`recipe` is the name of a built-in recipe, or the content of any other.

    Pass `method_class` if it is loaded already. `defaults` are today's, unless they are given.
    """
    content = read_recipe(recipe) if isinstance(recipe, str) else recipe
    config = _resolved(content, overrides, method_class, defaults)
    command = Command(overrides, () if isinstance(recipe, str) else list(dict(flatten(recipe))))
    config._command = command
    if config.model.norm == "auto":
        norm = default_norm(config.data, config.model.ghost_groups)
        config = replaced(config, {"model.norm": norm})
        config._command = command  # The norm does not count as typed.
    return _with_absolute_paths(config)


def _resolved(
    recipe: Mapping[str, Any],
    overrides: Values,
    method_class: type[Method] | None,
    defaults: Defaults | None,
) -> Config:
    values, per_method = _split_recipe(recipe)
    is_stored = is_resolved(values)
    inherited = {} if is_stored else _from_parent(values | overrides)
    default_method = defaults.values[CONFIG]["method.name"] if defaults else DEFAULT_METHOD
    default_method = inherited.get("method.name", default_method)
    recipe_method = canonical(str(values.get("method.name") or default_method))
    method = canonical(str(overrides.get("method.name") or recipe_method))
    method_class = method_class or find_method(method)
    for name in per_method.keys() - {method_class.name}:
        check_name(name)
    per_method = {canonical(name): layer for name, layer in per_method.items()}
    parent = built_in_parent(method_class)
    # A recipe's settings for any of these names apply to the method, the last most of all.
    names = dict.fromkeys((parent, method_class.name, method))

    if inherited and inherited["method.name"] in names:
        inherited = added(method_class.Options, "method.") | inherited
    else:
        inherited = {k: v for k, v in inherited.items() if not k.startswith("method.")}
    if recipe_method not in names and "method.name" in values:
        values = {key: value for key, value in values.items() if not key.startswith("method.")}
    layers = [per_method[name] for name in names if name in per_method]
    if "run.as_in" in overrides or not is_stored:  # A stored config has the paper's values.
        layers.append(_as_in_paper(values | overrides, parent or method))
    for layer in (*layers, overrides):
        if "train.epochs" in layer:
            values["train.steps"] = None
        values |= layer
    values["method.name"] = method
    for key in values:
        check_key(key, method_class)
    if inherited and values.get("data.root") is None:
        values["data.root"] = inherited["data.root"]
    if "data.root" in values and values["data.root"] is None:
        raise InputError(
            "Set data.root to a folder or URL of shards; `msda shards build` makes them."
        )

    defaults = defaults or Defaults.today()  # Only now, because this imports the stages.
    default_values = added_to_config() | defaults.values[CONFIG] | defaults.of_method(method_class)
    if is_stored:  # A stored config lacks only the keys that did not exist yet.
        default_values |= added_to_config()
        if names.keys() & {recipe_method, *per_method}:
            default_values |= added(method_class.Options, "method.")
    else:
        default_values |= _from_stored_model(values.get("model.pretrained"), method_class)
    values = inherited | values
    config = _validated(default_values | values, method_class)
    if config.model.frozen and (frozen := defaults.when_frozen(method_class)):
        return _validated(default_values | frozen | values, method_class)
    return config


def _split_recipe(recipe: Mapping[str, Any]) -> tuple[Values, dict[str, Values]]:
    """A recipe's values for all methods, and those under `per_method`, by dotted key."""
    per_method = recipe.get("per_method") or {}
    if not isinstance(per_method, dict) or not all(
        isinstance(layer, dict) for layer in per_method.values()
    ):
        raise InputError("per_method should hold, under each method's name, sections of settings.")
    # An empty section is read as None, and is left out.
    sections = {k: v for k, v in recipe.items() if k != "per_method" and (v or "." in k)}
    by_method = {name: dict(flatten(layer)) for name, layer in per_method.items()}
    return dict(flatten(sections)), by_method


def _from_parent(given: Values) -> Values:
    """The settings that a branch takes from the run that `train.from` names."""
    if not (given.get(FROM) and isinstance(given[FROM], str)):
        return {}
    parent = stored_run.StoredRun.open(stored_run.split_step(given[FROM])[0])
    values = added_to_config() | parent.record["config"]
    if "method.name" not in given:
        check_trusted(values["method.name"], str(parent))
    left_out = "run.dir", "run.shares_folder", "train.steps" if "train.epochs" in given else ""
    return {key: value for key, value in values.items() if key not in left_out}


def _from_stored_model(pretrained: Any, method_class: type[Method]) -> Values:
    """The defaults that a run takes from the run or export that `model.pretrained` names."""
    if not (start := stored_model(pretrained)):
        return {}
    without_sources = method_class.defaults_without_sources(start.description.classes)
    if without_sources or typed_path(pretrained).is_dir():
        return start.settings | without_sources
    return {}


def _as_in_paper(values: Values, method: str) -> Values:
    paper, benchmark = values.get("run.as_in"), values.get("run.benchmark")
    is_named = isinstance(paper, str) and paper in papers()  # Validation explains any other value.
    return stated_in(str(paper), str(benchmark), method) if is_named else {}


def as_recipe(config: Config, others: Sequence[Config] = ()) -> str:
    """YAML that gives the same run from any folder, in a new run folder.

    Given the `method.name` of one of `others`, the recipe gives that config instead.
    """
    values = config.public() | {"run.dir": None}
    tree: Values = {"format_version": FORMAT_VERSION} | nest(values)
    for other in others:
        changes = {
            k: v for k, v in other.public().items() if k.startswith("method.") or v != values.get(k)
        }
        if "train.epochs" in changes:  # The epochs would take the place of the recipe's steps.
            changes["train.steps"] = other.train.steps
        method = changes.pop("method.name")
        tree.setdefault("per_method", {})[method] = nest(changes | {"run.dir": None})
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Also quotes the text "None", which we would read as null."""


_Dumper.add_implicit_resolver("!null", re.compile("^None$"), ["N"])


def _validated(values: Values, method_class: type[Method]) -> Config:
    tree = nest(values)
    with _explained("method.", values):
        tree["method"] = method_class.Options(**tree["method"])
    with _explained("stages.", values):
        tree["stages"] = stage_settings()(**tree.get("stages", {}))
    with _explained("", values):
        config = Config(**tree)
    config._method_class = method_class
    config.stages.check_names(config.train.stages)
    return config


@contextmanager
def _explained(prefix: str, values: Values) -> Iterator[None]:
    """Turn pydantic's errors about the section at `prefix` into ours."""
    try:
        yield
    except ValidationError as error:
        raise InputError(_explain(error, prefix, values)) from None
    except UnicodeEncodeError as error:  # Pydantic cannot pass on a message that quotes such bytes.
        raise InputError(error.object.encode(errors="backslashreplace").decode()) from None


def _explain(error: ValidationError, prefix: str, values: Values) -> str:
    problems = error.errors()
    place = prefix + ".".join(map(str, problems[0]["loc"]))
    key = max((k for k in values if f"{place}.".startswith(f"{k}.")), key=len, default=place)
    problems = [
        p for p in problems if f"{prefix}{'.'.join(map(str, p['loc']))}.".startswith(f"{key}.")
    ]
    first = problems[0]
    if first["type"] == "value_error":
        return f"{key}: {first['ctx']['error']}"
    if first["type"] == "literal_error" and len(problems) == 1:
        choices = re.findall(r"'(.*?)'", first["ctx"]["expected"])
        return f"{key}: " + unknown("value", str(first["input"]), choices)
    wanted = [p["msg"].removeprefix("Input should ").partition(", unable")[0] for p in problems]
    given = "null" if first["input"] is None else urls.public(str(values.get(key, first["input"])))
    return f"{key}={given}: it should {', or '.join(dict.fromkeys(wanted))}."


def _with_absolute_paths(config: Config) -> Config:
    paths = {}
    for key in PATH_KEYS:
        section, name = key.split(".")
        value = getattr(getattr(config, section), name, None)
        is_remote = key in _MAY_BE_REMOTE and urls.is_url(str(value))
        if isinstance(value, str) and value != DEMO_ROOT and not is_remote:
            path = weights_file(value) if key == "model.pretrained" else typed_path(value)
            paths[key] = str(path.resolve())
    if config.train.parent:
        paths[FROM] = stored_run.absolute(config.train.parent)
    return replaced(config, paths)


def replaced(config: Config, values: Values) -> Config:
    """A validated copy with other `values`, by dotted key. The values count as overrides."""
    sections = {}
    for name, changes in nest(values).items():
        with _explained(f"{name}.", values):
            sections[name] = updated(getattr(config, name), changes)
    changed = updated(config, sections)
    changed._method_class = config.method_class
    changed._command = replace(config.command, overrides={**config.command.overrides, **values})
    return changed
