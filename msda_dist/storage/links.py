"""A folder may be another person's, so no link or stored path in it may lead a write outside it.

A link to a file is harmless to `files.replacing`, which replaces the link itself. A link to a
folder is not, and neither is a path that a stored file names.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msda_dist.errors import InputError


def path_inside(folder: Path, name: str) -> Path:
    """`folder / name`, unless the name or a link on its way leads out of the folder."""
    if "\0" in name or name.startswith("/") or ".." in name.split("/"):
        raise InputError(
            f"The path {name!r} leads out of {folder}, so the file that names it is damaged or is "
            "not ours. Restore that file, or use another folder."
        )
    if leads_out(folder / name, folder):
        raise _refusal(folder / name, folder)
    return folder / name


def make_subfolder(folder: Path, name: str) -> Path:
    path = path_inside(folder, name)
    path.mkdir(parents=True, exist_ok=True)
    return path


def refuse_links_out(folder: Path, names: Iterable[str] | None = None) -> None:
    """Refuse any link at or below `names` that leads out of the folder. The default is all."""
    if names is None:
        names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    for link in _links([folder / name for name in names]):
        if leads_out(link, folder):
            raise _refusal(link, folder)


def leads_out(path: Path, folder: Path) -> bool:
    """Unlike `Path.resolve`, `realpath` accepts a loop of links, which leads nowhere."""
    return not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _links(pending: list[Path]) -> Iterator[Path]:
    """Every link at or below these paths. A linked folder is searched too, for further links."""
    seen = set()
    while pending:
        if (path := pending.pop()).is_symlink():
            yield path
        if path.is_dir() and (real := path.resolve()) not in seen:
            seen.add(real)
            pending += path.iterdir()


def _refusal(path: Path, folder: Path) -> InputError:
    return InputError(
        f"{path} leads through a link to {os.path.realpath(path)}, and msda writes nothing outside "
        f"{folder}. Remove the link, or put a copy of what it leads to in its place."
    )
