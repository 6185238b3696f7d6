"""What fills in all that a command leaves out: the keys' defaults, and the built-in recipes.

Both change between releases. So a run, a study and a folder of `msda adapt` each store those that
they began with, and a later command is read with the stored ones.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, Self

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from msda_dist.config.plugins import built_in_parent
from msda_dist.config.recipe_files import is_built_in, read_recipe
from msda_dist.config.schema import Config, flatten, is_harmless
from msda_dist.errors import InputError
from msda_dist.methods import registry
from msda_dist.methods.base import Method
from msda_dist.settings import Settings, Values, added, declared

DEFAULT_METHOD = "cmsda"
CONFIG, STUDY = "config", "study"
_FROZEN = " on frozen features"


class Defaults(BaseModel):
    values: dict[str, Values]
    """The defaults by dotted key, under `CONFIG`, `STUDY` and each built-in method's name."""
    recipes: dict[str, Values] = {}
    """The content of the built-in recipes that were used."""

    @classmethod
    def today(cls) -> Self:
        config = {k: v for k, v in defaults_of(Config).items() if affects_result(k)}
        methods = {name: defaults_of(each.Options, "method.") for name, each in registry().items()}
        methods |= {
            name + _FROZEN: {f"method.{key}": value for key, value in each.frozen_defaults.items()}
            for name, each in registry().items()
            if each.frozen_defaults
        }
        return cls(values={CONFIG: {"method.name": DEFAULT_METHOD} | config} | methods)

    @classmethod
    def stored_in(cls, record: Mapping[str, Any]) -> "Defaults":
        """The first release stored none, so its own come with the package."""
        if "defaults" not in record:
            return first_release()
        with suppress(ValidationError):
            stored = cls.model_validate(record["defaults"])
            if all(map(_is_only_settings, (*stored.values.values(), *stored.recipes.values()))):
                return stored
        raise InputError(
            "The defaults that are stored with this run or study are damaged. Restore its "
            "files, or use another folder."
        )

    def with_recipe(self, name: str | None) -> Self:
        """Keep a built-in recipe as it is when first used. A user's file is always read anew."""
        if name is None or name in self.recipes or not is_built_in(name):
            return self
        return type(self)(values=self.values, recipes=self.recipes | {name: read_recipe(name)})

    def of(self, group: str, section: type[Settings], prefix: str = "") -> Values:
        """A key that did not exist then has the value that keeps the behaviour of that time."""
        return added(section, prefix) | self.values[group] if group in self.values else {}

    def of_method(self, method_class: type[Method]) -> Values:
        """A user's method gets only those of the options that it inherits from ours unchanged."""
        if (name := built_in_parent(method_class) or method_class.name) not in registry():
            return {}
        built_in = registry()[name]
        stored = self.of(name, built_in.Options, "method.")
        if method_class is built_in:
            return stored
        own, ours = (defaults_of(each.Options, "method.") for each in (method_class, built_in))
        return {key: value for key, value in stored.items() if (key, ours.get(key)) in own.items()}

    def when_frozen(self, method_class: type[Method]) -> Values:
        """What replaces a built-in method's defaults under `model.frozen`."""
        is_ours = registry().get(method_class.name) is method_class
        return self.values.get(method_class.name + _FROZEN, {}) if is_ours else {}


def _is_only_settings(values: Values) -> bool:
    """A stored folder may be another person's. Our defaults name no code and no place to write."""
    built_in = list(registry())
    for key, value in flatten(values):
        if key.endswith("method.name") and value not in built_in:
            return False
        if key.endswith(("run.dir", "storage.cache_dir", "tracking.uri")) and value:
            return False
    return True


@cache
def first_release() -> Defaults:
    text = (files("msda_dist.config") / "first_defaults.yaml").read_text("utf-8")
    return Defaults(**yaml.safe_load(text))


def defaults_of(section: type[Settings], prefix: str = "") -> Values:
    return {
        key: to_jsonable_python(field.default)
        for key, field in declared(section, prefix)
        if not (field.is_required() or field.default_factory or field.default == {})
    }


def affects_result(key: str) -> bool:
    """The epochs count too: they are outside a run's identity only because its steps are in it."""
    return not is_harmless(key) or key == "train.epochs"


def is_resolved(values: Values) -> bool:
    """Whether a recipe names every key, as a stored `config.yaml` or `best.yaml` does."""
    return values.keys() >= first_release().values[CONFIG].keys()
