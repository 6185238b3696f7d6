"""Reading a list or table, and finding the files that it names, as typed on any system."""

import os
import posixpath
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msda_dist.data.building.readers.entries import ReadContext
from msda_dist.data.building.readers.file_refs import DiskFile, FileRef
from msda_dist.data.images import UnreadableImage
from msda_dist.data.names import name_key, typed
from msda_dist.errors import InputError

_PATHS_TRIED = 64


def read_text(file: FileRef) -> str:
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f'{file} is not UTF-8 text. Save it as UTF-8; a spreadsheet calls that "CSV UTF-8".'
        ) from None
    except UnreadableImage as error:
        raise InputError(f"Cannot read {file}: {error}.") from None


def tidy_path(written: str) -> str:
    return posixpath.normpath(written.replace("\\", "/"))


def locate(file: FileRef, paths: Sequence[str], reading: ReadContext) -> list[tuple[FileRef, str]]:
    """For each path, its file and the path to record. A file that is absent fails when it is read.

    Paths start at the list's own folder. A list that has been moved, or written on another machine,
    is given the one start and the one prefix to drop with which most of its paths exist.
    """
    home = reading.images or Path(str(file)).parent
    disk = _Disk()
    sample = paths[:: -(-len(paths) // _PATHS_TRIED)]
    above = Path(os.path.abspath(home)).parent  # noqa: PTH100
    starts = [home, home / "images"] + ([] if reading.images else [above, above / "images"])
    folders = sample[0].split("/")[:-1]
    prefixes = ["", *("/".join(folders[:n]) + "/" for n in range(1, len(folders) + 1))]

    def hits(place: tuple[str, Path]) -> int:
        return sum(disk.find(place[1], path.removeprefix(place[0])) is not None for path in sample)

    prefix, start = best = max(((p, s) for p in prefixes for s in starts), key=hits)
    if not hits(best):
        raise InputError(
            f"The images that {file} names are not there, such as {home / sample[0]}. Paths start "
            "at that file's folder; --images DIR gives another start."
        )
    if best != ("", home):
        dropped = f", without '{prefix}'" if prefix else ""
        reading.notes.append(f"Found the images of {file} in {start}{dropped}.")
    found: list[tuple[FileRef, str]] = []
    for path in paths:
        name = disk.find(start, path.removeprefix(prefix)) or path
        recorded = os.path.relpath(name, start) if name.startswith("/") else name
        found.append((DiskFile(start, name), typed(recorded)))
    return found


class _Disk:
    def __init__(self) -> None:
        self._names = cache(self._list)

    def find(self, start: Path, path: str) -> str | None:
        """The path as the disk spells it. Windows and macOS let letter case differ."""
        if os.path.isfile(os.path.join(start, path)):  # noqa: PTH113, PTH118
            return path
        spelt = ""
        for part in path.split("/"):
            names = [part] if part in ("", "..") else self._names(start / spelt).get(name_key(part))
            if not names or (len(names) > 1 and part not in names):
                return None
            spelt += (part if part in names else names[0]) + "/"
        return spelt[:-1] if (start / spelt).is_file() else None

    def _list(self, folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for path in folder.glob("*"):
            names.setdefault(name_key(path.name), []).append(path.name)
        return names
