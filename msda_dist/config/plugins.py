"""Users' methods: files outside this package, found by path, import path or entry point."""

import builtins
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from msda_dist.errors import InputError, first_line, unknown
from msda_dist.methods import registry
from msda_dist.methods.base import Method, MethodOptions
from msda_dist.runs import method_source
from msda_dist.runs.method_bundle import bundle, split
from msda_dist.runs.method_source import digest
from msda_dist.storage.files import is_file, typed_path

ENTRY_POINTS = "msda_dist.methods"


@cache
def installed() -> dict[str, str]:
    """The import paths that installed packages offer, by name."""
    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}


def check_name(name: str) -> None:
    if name not in registry() and not is_plugin(name):
        raise InputError(unknown("method", name, [*registry(), *installed()]))


def find_method(name: str) -> type[Method]:
    """A built-in method, or a user's."""
    check_name(name)
    if name in registry():
        return registry()[name]
    if (found := find(name)).name in registry():
        raise InputError(f"{name} calls itself '{found.name}', as one of ours does. Rename it.")
    return found


def as_stored(method_class: type[Method], paths: Iterable[Path]) -> type[Method]:
    """The method as one of `paths` has it, if only its comments have changed since."""
    source = method_class.source
    if not source or (stored := method_source.stored_copy(source, paths)) == source:
        return method_class
    where, path = import_spec(method_class), sys.modules[method_class.__module__].__file__
    return load(stored, path, where["class"], where["package"])


def built_in_parent(method_class: type[Method]) -> str | None:
    """The built-in method that a user's method extends, and whose recipe settings it gets."""
    parents = (base.name for base in method_class.__mro__ if base in registry().values())  # type: ignore[attr-defined]
    return next(parents, None) if method_class.source else None


def is_plugin(name: str) -> bool:
    return ":" in name or "." in name or name in installed()


def canonical(name: str) -> str:
    """The name that finds the same method from any folder. Finding the name runs no code."""
    if name in installed() or not is_plugin(name):
        return name
    place, class_name = _split(name)
    nearby = Path(*place.split(".")).with_suffix(".py") if place.strip("./") else Path()
    if place.endswith(".py") or is_file(nearby):
        place = str((typed_path(place) if place.endswith(".py") else nearby).resolve())
    return f"{place}:{class_name}" if class_name else place


def check_trusted(name: str, named_in: str) -> None:
    """Refuse the method that a stored file names, if it is a file that this user has never run."""
    place, _ = _split(name := canonical(name))
    if not (place.endswith(".py") and is_file(place)):
        return
    if not any(map(method_source.is_trusted, (bundle(Path(place)), os.fsencode(name)))):
        raise InputError(
            f"{named_in} names the Python code in {place}, which has not trained on this machine. "
            f"Read it, and if you trust it set {method_source.TRUST}=1."
        )


def find(name: str) -> type[Method]:
    """Load a user's method. Its file is read anew each time, so an edit is seen at once."""
    place, class_name = _split(installed().get(name) or canonical(name))
    if place.endswith(".py"):
        if not is_file(place):
            raise InputError(f"method.name: there is no file {place}.")
        return load(bundle(Path(place)), place, class_name)
    try:
        spec = importlib.util.find_spec(place)
    except Exception as error:  # `find_spec` runs the parent packages, which are the user's code.
        raise InputError(f"method.name: cannot import {place} ({first_line(error)}).") from None
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise InputError(
            f"method.name: Python finds no module '{place}' here. Install its package, or give "
            "the path of its file."
        )
    return load(Path(spec.origin).read_bytes(), spec.origin, class_name, spec.parent or "")


@cache
def load(source: bytes, path: str, class_name: str = "", package: str = "") -> type[Method]:
    """Run `source` as a module. Without `class_name`, the source must define a single method."""
    name = ".".join(filter(None, (package, f"msda_method_{digest(source)}")))
    module = _run(source, name, path)
    found = {n: v for n, v in vars(module).items() if isinstance(v, type) and issubclass(v, Method)}
    defined = {label: kind for label, kind in found.items() if kind.__module__ == name}
    named = [kind for kind in defined.values() if "name" in vars(kind)] or list(defined.values())
    if class_name in found.keys() - defined.keys():  # The file only imports that class.
        if not (imported := found[class_name]).__module__.startswith(name):
            return find(f"{imported.__module__}:{imported.__name__}")
        defined[class_name] = imported
    if not defined:
        raise InputError(
            f"{path} defines 0 methods. Define a subclass of msda_dist.extending.Method."
        )
    if class_name and class_name not in defined:
        raise InputError(f"{path}: " + unknown("method class", class_name, defined))
    if not class_name and len(named) > 1:
        raise InputError(f"{path} defines {len(named)} methods. Write {path}:CLASS.")
    method_class = defined[class_name] if class_name else named[0]
    _check(method_class, path)
    method_class.source = source
    return method_class


def import_spec(method_class: type[Method]) -> dict[str, str]:
    """What `load` needs, beside the source, to find a method again."""
    return {"class": method_class.__name__, "package": method_class.__module__.rpartition(".")[0]}


def _run(source: bytes, name: str, path: str) -> ModuleType:
    """Run a bundle as the module `name`.

    Its other files are named after it, so that two methods may each have a `losses.py`, and an
    edited file is never taken for the one that was imported before.
    """
    main, files = split(source, path)
    paths = {file: str(Path(path).with_name(f"{file}.py")) for file in files}
    modules: dict[str, ModuleType] = {}

    def execute(text: str | bytes, module: ModuleType, place: str) -> ModuleType:
        module.__file__, sys.modules[module.__name__] = place, module
        if files:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_from_bundle}
        exec(compile(text, place, "exec"), vars(module))
        return module

    def load_file(file: str) -> ModuleType:
        if file not in modules:
            modules[file] = _new_module(f"{name}_{file}")
            execute(files[file], modules[file], paths[file])
        return modules[file]

    def import_from_bundle(
        file: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if file in files and level <= 1:
            return load_file(file)
        if not file and level == 1 and files.keys() >= set(fromlist):
            return SimpleNamespace(**{each: load_file(each) for each in fromlist})
        return builtins.__import__(file, globals, locals, fromlist, level)

    try:
        return execute(main, _new_module(name), path)
    except Exception as error:  # The user's code may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [
            f"{f.filename}, line {f.lineno}"
            for f in frames
            if f.filename in (path, *paths.values())
        ]
        where = lines[-1] if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {first_line(error)}") from None


def _new_module(name: str) -> ModuleType:
    return importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))


def _split(name: str) -> tuple[str, str]:
    """Split `PLACE:CLASS`, `PLACE`, or `MODULE.CLASS` if that last part starts with a capital."""
    place, _, last = name.rpartition(":" if ":" in name else ".")
    is_class = last.isidentifier() and (":" in name or last[0].isupper())
    return (place, last) if is_class and place else (name, "")


def _check(method_class: type[Method], path: str) -> None:
    name, options = vars(method_class).get("name"), method_class.Options
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(
            f"{method_class.__name__} in {path} needs a name of its own, of letters, digits and "
            'underscores. Add a line such as: name = "my_method"'
        )
    if not (isinstance(options, type) and issubclass(options, MethodOptions)):
        raise InputError(
            f"{method_class.__name__}.Options in {path} must be a subclass of MethodOptions."
        )
