"""Listing and reading the files in a user's folders and zips."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

from msda_dist.data.images import MAX_FILE_BYTES, SUFFIXES, UnreadableImage
from msda_dist.errors import InputError, first_line

_SYSTEM_FOLDERS = frozenset({"__macosx", "$recycle.bin", "system volume information", "@eadir"})


@dataclass(frozen=True, slots=True)
class Original:
    """An image file. `parts` is its path below the folder or zip in which it was found."""

    parts: tuple[str, ...]
    container: Path
    member: str | None = None

    def __str__(self) -> str:
        return str(self.container.joinpath(*self.parts))

    def read(self) -> bytes:
        try:
            if self.member is None:
                file = self.container.joinpath(*self.parts).open("rb")
            else:
                file = _archive(self.container, os.getpid()).open(self.member)  # type: ignore[assignment]
            with file:
                content = file.read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise UnreadableImage(first_line(error)) from None
        if len(content) > MAX_FILE_BYTES:
            raise UnreadableImage(f"above the limit of {MAX_FILE_BYTES:,} bytes")
        return content


def in_folder(folder: Path, skip: Path) -> Iterator[Original]:
    """Every image below `folder` but outside `skip`, through links, each folder's in order."""

    def walk(parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[Original]:
        here = folder.joinpath(*parts).resolve()
        if here in above:
            return
        for entry in sorted(os.scandir(here), key=lambda entry: entry.name):
            if _is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from walk((*parts, entry.name), above | {here})
            elif _is_image(entry.name):
                yield Original((*parts, entry.name), folder)

    return walk((), frozenset({skip.resolve()}))


def in_zip(path: Path) -> Iterator[Original]:
    """Every image in a zip."""
    _archive.cache_clear()
    try:
        members = _archive(path, os.getpid()).namelist()
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not a whole zip file. Copy or download it again.") from None
    for member in sorted(set(members)):
        parts = PurePosixPath(member.replace("\\", "/").lstrip("/")).parts
        if _is_image(member) and not member.endswith("/") and not any(map(_is_hidden, parts)):
            yield Original(parts, path, member)


def zips_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.[zZ][iI][pP]") if path.is_file())


@lru_cache(maxsize=16)
def _archive(path: Path, process: int) -> zipfile.ZipFile:
    """Keyed by process, because forked workers must not share a file position."""
    return zipfile.ZipFile(path)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def _is_image(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in SUFFIXES
