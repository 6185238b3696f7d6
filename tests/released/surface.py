"""Everything that users' programs may name. `surface.txt` has what releases have promised.

To promise what is new: python -m tests.released.surface
"""

import argparse
import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import msda_dist
from msda_dist.cli import build_parser
from msda_dist.config.keys import declared
from msda_dist.config.recipe_files import built_in_recipes
from msda_dist.config.schema import Config
from msda_dist.methods import registry
from msda_dist.settings import Settings, added
from msda_dist.studies.spec import Range, Spec, shipped

PROMISED = Path(__file__).with_name("surface.txt")
FOR_THE_PACKAGE = {"source"}
"""Members of `Method` that other modules use, and users may not."""


def promised():
    return set(PROMISED.read_text().splitlines())


def present():
    return {*python_names(), *commands(build_parser(), "msda"), *config_names()}


def python_names():
    for module in (importlib.import_module(f"msda_dist.{each}") for each in msda_dist.__all__):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))


def described(name, value):
    yield name
    if inspect.isfunction(value):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            if each.name != "self":
                yield f"{name}({'*' if each.kind is each.KEYWORD_ONLY else place}: {each.name})"
    elif dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        for place, field in enumerate(inspect.signature(value).parameters):
            yield f"{name}({place}: {field})"
    elif inspect.isclass(value) and not issubclass(value, Settings):
        ours = [each for each in reversed(value.__mro__) if each.__module__.startswith("msda_dist")]
        members = {member: content for each in ours for member, content in vars(each).items()}
        for member, content in members.items():
            if not member.startswith("_") and member not in FOR_THE_PACKAGE:
                yield from described(f"{name}.{member}", content)


def commands(parser, name):
    yield name
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from commands(inner, f"{name} {word}")
        elif not isinstance(action, argparse._HelpAction):
            yield from (f"{name} {flag}" for flag in action.option_strings)


def config_names():
    yield from (f"key {key}" for key, _ in declared(Config))
    yield from (f"study key {key}" for key, _ in declared(Spec))
    yield from (f"key {key} was {json.dumps(old)}" for key, old in added(Config).items())
    for kind in Spec, Range:
        yield from (f"study key {key} was {json.dumps(old)}" for key, old in added(kind).items())
    yield from (f"recipe {name}" for name in built_in_recipes())
    yield from (f"study {name}" for name in shipped())
    for name, kind in registry().items():
        yield from (f"method {name}: {key}" for key, _ in declared(kind.Options))
        for key, old in added(kind.Options).items():
            yield f"method {name}: {key} was {json.dumps(old)}"


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | present())))
