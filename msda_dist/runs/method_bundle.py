"""A user's method as one text: its file, followed by the files beside it that it imports.

Run folders, workers, exports and the record of trust then handle a single `method.py`. A method
that imports no such file is its own bundle, byte for byte.
"""

import ast
import sys
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.storage.files import check_version, is_file

FORMAT_VERSION = 1

_HEADING = b"""

# The files that were beside this one. It imports them, so they run too.
__files_beside__ = """


def bundle(path: Path) -> bytes:
    """If `path` is a bundle already, its files stand in for those that are not beside it."""
    main, carried = split(path.read_bytes(), str(path))
    files: dict[str, str] = {}
    wanted = list(_imported_names(main))
    while wanted:
        name = wanted.pop()
        if name in files or name in (path.stem, "msda_dist") or name in sys.stdlib_module_names:
            continue
        if is_file(beside := path.with_name(f"{name}.py")):
            files[name] = _read_text(beside)
        elif name in carried:
            files[name] = carried[name]
        wanted += _imported_names(files.get(name, ""))
    if not files:
        return main
    lines = ["{", f"    'format_version': {FORMAT_VERSION},"]
    for name, text in sorted(files.items()):
        quoted = (f"        {line!a}," for line in text.split("\n"))
        lines += [f"    {name + '.py'!a}: [", *quoted, "    ],"]
    return main + _HEADING + "\n".join([*lines, "}\n"]).encode()


def split(source: bytes, where: str = "method.py") -> tuple[bytes, dict[str, str]]:
    """The method's file, and the text of each other file by its module's name."""
    main, found, rest = source.partition(_HEADING)
    if not found:
        return source, {}
    try:
        files = ast.literal_eval(rest.decode())
        check_version(files.pop("format_version"), FORMAT_VERSION, where)
        return main, {name.removesuffix(".py"): "\n".join(lines) for name, lines in files.items()}
    except (SyntaxError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{where} is damaged: __files_beside__ must be its last statement, as it was written."
        ) from None


def code_of(text: str | bytes) -> str:
    """A form of Python source that no comment, docstring or layout changes."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    return ast.dump(tree)


def _is_docstring(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _read_text(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from None


def _imported_names(text: str | bytes) -> Iterator[str]:
    """NAME, wherever there is `import NAME`, `from NAME`, `from .NAME` or `from . import NAME`."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # Running the file reports it.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= 1:
            yield from [node.module] if node.module else (alias.name for alias in node.names)
