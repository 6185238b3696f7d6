"""Listing and reading a user's files, whether on a disk, in a zip, in a tar or in memory.

Listings leave out hidden and system files, and tell a function of each.
"""

import gzip
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msda_dist.data.images import MAX_FILE_BYTES, SUFFIXES, UnreadableImage
from msda_dist.errors import InputError, first_line, is_passing


@dataclass(frozen=True, slots=True)
class FileRef(ABC):
    container: Path
    """The folder or archive in which it was found."""
    name: str
    """Its path below that, with forward slashes."""

    def __str__(self) -> str:
        return str(self.container / self.name)

    @property
    def place(self) -> str:
        """It is the same for two references to one file."""
        return os.path.abspath(os.path.join(self.container, self.name))  # noqa: PTH100, PTH118

    def read(self) -> bytes:
        try:
            return self._read()
        except OSError as error:
            if is_passing(error):  # A failing disk must not pass for a damaged image.
                raise
            raise UnreadableImage(error.strerror or first_line(error)) from None
        except (EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise UnreadableImage(first_line(error)) from None

    @abstractmethod
    def _read(self) -> bytes: ...


@dataclass(frozen=True, slots=True)
class DiskFile(FileRef):
    def _read(self) -> bytes:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(f"{self.container / self.name}", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(descriptor, _allowed(os.fstat(descriptor).st_size), 0)
        finally:
            os.close(descriptor)


@dataclass(frozen=True, slots=True)
class ZipMember(FileRef):
    member: str

    def _read(self) -> bytes:
        archive = opened_zip(self.container, os.getpid())
        with archive.open(self.member) as file:
            return file.read(_allowed(archive.getinfo(self.member).file_size))


@dataclass(frozen=True, slots=True)
class TarMember(FileRef):
    tar: Path
    """The file to read from: `container`, or an uncompressed copy of it."""
    offset: int
    size: int

    def _read(self) -> bytes:
        with self.tar.open("rb") as file:
            return os.pread(file.fileno(), _allowed(self.size), self.offset)


@dataclass(frozen=True, slots=True)
class MemoryFile(FileRef):
    content: bytes

    def _read(self) -> bytes:
        return self.content


@lru_cache(maxsize=16)
def opened_zip(path: Path, process: int) -> zipfile.ZipFile:
    """Each process opens its own, because forked workers must not share a file position."""
    return zipfile.ZipFile(path)


def _allowed(size: int) -> int:
    if size > MAX_FILE_BYTES:
        raise UnreadableImage(f"above the limit of {MAX_FILE_BYTES:,} bytes")
    return size


_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_SYSTEM_FOLDERS = frozenset({"__macosx", "$recycle.bin", "system volume information", "@eadir"})


Hidden = Callable[[FileRef], object]


def _unheeded(file: FileRef) -> None:
    pass


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_archive(name: str) -> bool:
    return _ARCHIVE.search(name) is not None


def archive_stem(name: str) -> str:
    return _ARCHIVE.sub("", name)


def in_folder(
    folder: Path, skip: Path | None = None, hidden: Hidden = _unheeded
) -> Iterator[FileRef]:
    """Yield every file below `folder` but outside `skip`, in sorted order, following links."""

    def walk(prefix: str, above: frozenset[Path | None]) -> Iterator[FileRef]:
        here = (folder / prefix).resolve()
        if here in above:
            return
        with os.scandir(here) as found:
            names = sorted((entry.name, entry.is_dir()) for entry in found)
        for name, is_folder in names:
            if is_hidden(name):
                hidden(DiskFile(folder, prefix + name))
            elif is_folder:
                yield from walk(f"{prefix}{name}/", above | {here})
            else:
                yield DiskFile(folder, prefix + name)

    return walk("", frozenset({skip and skip.resolve()}))


def in_archive(path: Path, scratch: Path, hidden: Hidden = _unheeded) -> list[FileRef]:
    """A compressed tar cannot be read at random, so it is first expanded into `scratch`."""
    try:
        listed = list(_in_zip(path) if path.suffix.lower() == ".zip" else _in_tar(path, scratch))
    except (
        zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError
    ):  # fmt: skip
        raise InputError(f"{path} is not a whole archive. Copy or download it again.") from None
    files: dict[str, FileRef] = {}
    for file in listed:
        if is_hidden(file.name):
            hidden(file)
        elif files.setdefault(file.name, file) is not file:
            raise InputError(f"{path} holds {file.name} twice. Pack it again, with unique names.")
    return [files[name] for name in sorted(files)]


def _in_zip(path: Path) -> Iterator[FileRef]:
    opened_zip.cache_clear()
    for member in opened_zip(path, os.getpid()).namelist():
        if not member.endswith(("/", "\\")):
            yield ZipMember(path, _tidy(member), member)


def _in_tar(path: Path, scratch: Path) -> Iterator[FileRef]:
    plain = path if path.suffix.lower() == ".tar" else _expanded(path, scratch)
    with plain.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
        members = archive.getmembers()
        # tarfile ends without a word at a cut between members, and at a damaged header.
        if os.pread(file.fileno(), tarfile.BLOCKSIZE, archive.offset) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError
    by_name = {_tidy(member.name): member for member in members}
    for member in members:
        name, content = _tidy(member.name), member
        if member.islnk() or member.issym():
            beside = posixpath.dirname(name) if member.issym() else ""
            content = by_name.get(_tidy(posixpath.join(beside, member.linkname)), member)
        if not content.isdir():
            yield TarMember(path, name, plain, content.offset_data, content.size)


def _expanded(path: Path, scratch: Path) -> Path:
    with (
        tarfile.open(path) as archive,
        tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy,
    ):
        archive.fileobj.seek(0)
        shutil.copyfileobj(archive.fileobj, copy)  # type: ignore[type-var, arg-type]
    return Path(copy.name)


def _tidy(member: str) -> str:
    return posixpath.normpath("/" + member.replace("\\", "/")).lstrip("/")


def is_hidden(path: str) -> bool:
    return any(name.startswith(".") or name.lower() in _SYSTEM_FOLDERS for name in path.split("/"))
