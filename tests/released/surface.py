"""What users' programs may name: all that the user docs show. `surface.txt` lists it.

After a change to the docs: python -m tests.released.surface
A name that the code has lost stays listed. Delete its line, and give the upgrade step in the
changelog.
"""

import argparse
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import msda_dist
from msda_dist.cli import build_parser
from msda_dist.config.recipe_files import built_in_recipes
from msda_dist.config.schema import Config
from msda_dist.methods import registry
from msda_dist.settings import Settings, declared
from msda_dist.studies.spec import Range, Spec, shipped

PROMISED = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]
FOR_DEVELOPERS = {"architecture.md", "development.md"}
PRIVATE_MEMBERS = {"source"}
"""Members whose names the docs use for something else."""


def promised():
    return set(PROMISED.read_text().splitlines())


def present():
    return set(patterns())


def documented():
    code = code_in_user_docs()
    return {line for line, pattern in patterns().items() if re.search(pattern, code, re.MULTILINE)}


def code_in_user_docs():
    """The docs' code blocks and code spans, each starting on a new line, and the examples."""
    pages = [ROOT / "README.md", ROOT / "shards/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    text = "\n".join(page.read_text("utf-8") for page in pages if page.name not in FOR_DEVELOPERS)
    pieces = [
        block or span for block, span in re.findall(r"```(.*?)```|`([^`]+)`", text, re.DOTALL)
    ]
    return "\n".join([*pieces, *(path.read_text("utf-8") for path in ROOT.glob("examples/*.py"))])


def patterns():
    """Each name that the code offers, with a pattern for how the docs would show it."""
    return dict([*python_names(), *commands(build_parser(), "msda"), *config_names()])


def word(text):
    return rf"(?<![\w-]){re.escape(text)}(?![\w-])"


def python_names():
    for module in (importlib.import_module(f"msda_dist.{name}") for name in msda_dist.__all__):
        listed = set(PRIVATE_MEMBERS)
        for name in sorted(module.__all__, key=lambda name: depth(getattr(module, name))):
            full_name, value = f"{module.__name__}.{name}", getattr(module, name)
            yield from with_parameters(full_name, value, word(name))
            for member, content in members(value).items():
                if member not in listed:  # A subclass does not repeat what its parent has.
                    listed.add(member)
                    pattern = rf"(\.|def |^ *){member}\(|^ *{member}( =|$)|^class {member}\("
                    yield from with_parameters(f"{full_name}.{member}", content, pattern)


def depth(value):
    return len(getattr(value, "__mro__", ()))


def is_record(value):
    return dataclasses.is_dataclass(value) or hasattr(value, "_fields")


def members(value):
    if not inspect.isclass(value) or is_record(value) or issubclass(value, Settings):
        return {}
    ours = [base for base in reversed(value.__mro__) if base.__module__.startswith("msda_dist")]
    return {name: item for base in ours for name, item in vars(base).items() if name[0] != "_"}


def with_parameters(name, value, name_pattern):
    """A required parameter is shown with its function, and any other if a call names it."""
    yield name, name_pattern
    if not (inspect.isfunction(value) or is_record(value)):
        return
    function = name.rpartition(".")[2]
    for place, parameter in enumerate(inspect.signature(value).parameters.values()):
        pattern = rf"\b{function}\((.*[ (])?{parameter.name}[=,)]"
        if is_record(value):
            pattern += rf"|\b{function.lower()}\.{parameter.name}\b"
        elif parameter.default is parameter.empty:
            pattern = name_pattern
        if parameter.name != "self":
            position = "*" if parameter.kind is parameter.KEYWORD_ONLY else place
            yield f"{name}({position}: {parameter.name})", pattern


def commands(parser, name):
    yield name, word(name.split()[-1])
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from commands(inner, f"{name} {command}")
        elif not isinstance(action, argparse._HelpAction):
            yield from ((f"{name} {flag}", word(flag)) for flag in action.option_strings)


def config_names():
    yield from ((f"key {key}", word(key)) for key, _ in declared(Config))
    for key, _ in (*declared(Spec), *declared(Range, "space.")):
        yield f"study key {key}", word(key.rpartition(".")[2])
    yield from ((f"recipe {name}", word(name)) for name in built_in_recipes())
    yield from ((f"study {name}", word(name)) for name in shipped())
    for name, method_class in registry().items():
        for key, _ in declared(method_class.Options):
            yield f"method {name}: {key}", word(f"method.{key}")


if __name__ == "__main__":
    lines = documented() | (promised() - present())
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(lines)))
