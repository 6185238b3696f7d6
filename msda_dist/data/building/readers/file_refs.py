"""A user's file, wherever it lies: on a disk, in a zip, in a tar, or in memory."""

import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msda_dist.data.images import MAX_FILE_BYTES, UnreadableImage
from msda_dist.errors import first_line


@dataclass(frozen=True, slots=True)
class FileRef(ABC):
    container: Path
    """The folder or archive in which it was found."""
    name: str
    """Its path below that, with forward slashes."""

    def __str__(self) -> str:
        return str(self.container / self.name)

    def read(self) -> bytes:
        try:
            return self._read()
        except OSError as error:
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
    """`container`, or an uncompressed copy of it."""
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
    """Keyed by process, because forked workers must not share a file position."""
    return zipfile.ZipFile(path)


def _allowed(size: int) -> int:
    if size > MAX_FILE_BYTES:
        raise UnreadableImage(f"above the limit of {MAX_FILE_BYTES:,} bytes")
    return size
