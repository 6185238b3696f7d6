"""A user's file, whether on a disk, in a zip, in a tar or in memory, and reading it."""

import os
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msda_dist.data.images import MAX_FILE_BYTES, SUFFIXES, UnreadableImage
from msda_dist.data.names import clean_name, without_shard_number
from msda_dist.data.sources.stand_ins import pointer_cause, stand_in_cause
from msda_dist.errors import first_line, is_transient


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
            content = self._read()
        except FileNotFoundError as error:
            raise UnreadableImage(stand_in_cause(Path(self.place)) or error.strerror) from None
        except OSError as error:
            if is_transient(error):  # A failing disk must not pass for a damaged image.
                raise
            raise UnreadableImage(error.strerror or first_line(error)) from None
        except (EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise UnreadableImage(first_line(error)) from None
        if cause := pointer_cause(content):
            raise UnreadableImage(cause)
        return content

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


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_archive(name: str) -> bool:
    return _ARCHIVE.search(name) is not None


def archive_stem(name: str) -> str:
    return _ARCHIVE.sub("", name)


def shard_stem(path: Path, stem: str) -> str:
    """The stem of a file, without its number if it is one of a series of shards."""
    suffix = clean_name(path.name).removeprefix(clean_name(stem))
    return without_shard_number(stem, lambda other: (path.parent / f"{other}{suffix}").exists())
