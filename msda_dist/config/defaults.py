"""What fills in all that a command leaves out: the keys' defaults, and the built-in recipes.

Both change between releases. A run stores its whole config, and needs neither again. A study and a
folder of `msda adapt` also describe runs that have not begun, so they store a `Defaults`.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from msda_dist.config.plugins import built_in_parent
from msda_dist.config.recipe_files import is_built_in, read_recipe
from msda_dist.config.schema import (
    ONLY_WITH,
    PATH_KEYS,
    URL_KEYS,
    Config,
    flatten,
    is_harmless,
    stage_settings,
)
from msda_dist.data.settings import DEMO_ROOT
from msda_dist.errors import InputError
from msda_dist.methods import registry
from msda_dist.methods.base import Method
from msda_dist.settings import Settings, Values, added, declared
from msda_dist.storage.upgrades.defaults import with_defaults

DEFAULT_METHOD = "cmsda"
CONFIG, STUDY = "config", "study"
_FROZEN = " on frozen features"
_NOT_PATHS = True, "true", "false", DEMO_ROOT


class Defaults(BaseModel):
    values: dict[str, Values]
    """The defaults by dotted key, under `CONFIG`, `STUDY` and each built-in method's name."""
    recipes: dict[str, Values] = {}
    """The content of the built-in recipes that were used."""

    @classmethod
    def today(cls) -> Self:
        config = {k: v for k, v in declared_defaults(Config).items() if affects_result(k)}
        config |= declared_defaults(stage_settings(), "stages.")
        values = {CONFIG: {"method.name": DEFAULT_METHOD} | config}
        for name, method_class in registry().items():
            values[name] = declared_defaults(method_class.Options, "method.")
            if frozen := method_class.frozen_defaults:
                values[name + _FROZEN] = {f"method.{key}": value for key, value in frozen.items()}
        return cls(values=values)

    @classmethod
    def stored_in(cls, record: Mapping[str, Any]) -> Self:
        """The defaults in a study's `defaults.json`, or in a `plan.json`."""
        with suppress(ValidationError):
            stored = cls.model_validate(with_defaults(record)["defaults"])
            groups = *stored.values.values(), *stored.recipes.values()
            if "method.name" in stored.values.get(CONFIG, {}) and all(
                map(_is_only_settings, groups)
            ):
                return stored
        raise InputError(
            "The defaults that are stored in this folder are damaged. Restore its files, or use "
            "another folder."
        )

    def with_recipe(self, name: str | None) -> Self:
        """Keep a built-in recipe as it is when first used. A user's file is always read anew."""
        if name is None or name in self.recipes or not is_built_in(name):
            return self
        return type(self)(values=self.values, recipes=self.recipes | {name: read_recipe(name)})

    def differ_from(self, today: Self) -> bool:
        """Whether a default, or one of the stored recipes, has changed since."""
        recipes = {name: read_recipe(name) for name in self.recipes if is_built_in(name)}
        return (self.values, self.recipes) != (today.values, recipes)

    def of(self, group: str, section: type[Settings], prefix: str = "") -> Values:
        """A method's or a study's defaults. A key that was added since has its `before`."""
        return added(section, prefix) | self.values[group] if group in self.values else {}

    def of_method(self, method_class: type[Method]) -> Values:
        """A user's method gets the defaults only of options that it inherits unchanged."""
        if (name := built_in_parent(method_class) or method_class.name) not in registry():
            return {}
        built_in = registry()[name]
        stored = self.of(name, built_in.Options, "method.")
        if method_class is built_in:
            return stored
        child, parent = (
            declared_defaults(kind.Options, "method.") for kind in (method_class, built_in)
        )
        inherited = {key for key, value in child.items() if value == parent.get(key)}
        return {key: value for key, value in stored.items() if key in inherited}

    def when_frozen(self, method_class: type[Method]) -> Values:
        """What replaces a built-in method's defaults under `model.frozen`."""
        is_built_in_method = registry().get(method_class.name) is method_class
        return self.values.get(method_class.name + _FROZEN, {}) if is_built_in_method else {}


def _is_only_settings(values: Values) -> bool:
    """A stored folder may be another person's. Real defaults name no code, file or server."""
    built_in = list(registry())
    for key, value in flatten(values):
        if key.endswith("method.name") and value not in built_in:
            return False
        if key.endswith((*PATH_KEYS, *URL_KEYS)) and value and value not in _NOT_PATHS:
            return False
    return True


def declared_defaults(section: type[Settings], prefix: str = "") -> Values:
    return {
        key: to_jsonable_python(field.default)
        for key, field in declared(section, prefix)
        if not (field.is_required() or field.default_factory or field.default == {})
    }


def affects_result(key: str) -> bool:
    """The epochs count too: they are outside a run's identity only because its steps are in it."""
    return not is_harmless(key) or key == "train.epochs"


def is_resolved(values: Values) -> bool:
    """Whether a recipe is a stored config: one that lacks only keys that were added since."""
    sections = "data.", "augment.", "model.", "optim.", "train."
    keys = {
        key for key in declared_defaults(Config) if key.startswith(sections) and affects_result(key)
    }
    return values.keys() >= keys - added(Config).keys() - ONLY_WITH.keys()
