"""A user's file, whether on a disk, in a zip, in a tar or in memory, and reading it."""

import os
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

from msda_dist.data.images import MAX_FILE_BYTES, SUFFIXES, UnreadableImage
from msda_dist.data.names import clean_name, without_shard_number
from msda_dist.errors import InputError, first_line, is_transient

_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

# What version control and cloud drives leave in place of a file that is not fetched.
_POINTERS = {
    b"version https://git-lfs": "a Git LFS pointer, and not the file. Run `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, and not the file. Run `git annex get`",
}
_PLACEHOLDER_NAMES = ".{}.icloud", "{}.nextcloud", "{}.owncloud", "{}.rsls", "{}.cloud"
_PLACEHOLDER = re.compile(
    "|".join(re.escape(name).replace(r"\{\}", "(.+)") for name in _PLACEHOLDER_NAMES)
)
IN_THE_CLOUD = "a cloud drive's placeholder, and not the file. Download the folder in full"


@dataclass(frozen=True, slots=True)
class FileRef(ABC):
    container: Path
    """The folder or archive in which the file was found."""
    name: str
    """The file's path below `container`, with forward slashes."""

    def __str__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        return self.container / self.name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def place(self) -> str:
        """An absolute path, by which two references to one file can be compared."""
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
        if cause := _pointer_cause(content):
            raise UnreadableImage(cause)
        return content

    def read_or_refuse(self) -> bytes:
        """Read a file that cannot be skipped as an image can, such as a table."""
        try:
            return self.read()
        except UnreadableImage as error:
            raise InputError(f"Cannot read {self}: {error}.") from None

    def read_text(self) -> str:
        try:
            return self.read_or_refuse().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(
                f'{self} is not UTF-8 text. Save it as UTF-8; a spreadsheet calls that "CSV UTF-8".'
            ) from None

    @abstractmethod
    def _read(self) -> bytes: ...


@dataclass(frozen=True, slots=True)
class DiskFile(FileRef):
    def _read(self) -> bytes:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(descriptor, _checked_size(os.fstat(descriptor).st_size), 0)
        finally:
            os.close(descriptor)


@dataclass(frozen=True, slots=True)
class ZipMember(FileRef):
    member: str

    def _read(self) -> bytes:
        archive = opened_zip(self.container, os.getpid())
        with archive.open(self.member) as file:
            return file.read(_checked_size(archive.getinfo(self.member).file_size))


@dataclass(frozen=True, slots=True)
class TarMember(FileRef):
    tar: Path
    """The file to read from: `container`, or an uncompressed copy of it."""
    offset: int
    size: int

    def _read(self) -> bytes:
        with self.tar.open("rb") as file:
            return os.pread(file.fileno(), _checked_size(self.size), self.offset)


@dataclass(frozen=True, slots=True)
class MemoryFile(FileRef):
    content: bytes

    def _read(self) -> bytes:
        return self.content


def disk_file(path: Path) -> DiskFile:
    return DiskFile(path.parent, path.name)


@lru_cache(maxsize=16)
def opened_zip(path: Path, process: int) -> zipfile.ZipFile:
    """The cache is keyed by `process`, because forked workers must not share a file position."""
    return zipfile.ZipFile(path)


def _checked_size(size: int) -> int:
    if size > MAX_FILE_BYTES:
        raise UnreadableImage(f"above the limit of {MAX_FILE_BYTES:,} bytes")
    return size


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


def stands_for(name: str) -> str | None:
    """The name of the file that a placeholder of this name stands for."""
    match = _PLACEHOLDER.fullmatch(name)
    return next(filter(None, match.groups())) if match else None


def _pointer_cause(content: bytes) -> str | None:
    return next((why for start, why in _POINTERS.items() if content.startswith(start)), None)


def stand_in_cause(path: Path) -> str | None:
    """Describe the pointer, dead link or placeholder at `path`, if there is one."""
    if path.is_file():
        with path.open("rb") as file:
            return _pointer_cause(file.read(64))
    if path.is_symlink() and not path.exists():
        return f"a link to {path.readlink()}, which is not there. Fetch it, or mount its disk"
    placeholders = (path.parent / name.format(path.name) for name in _PLACEHOLDER_NAMES)
    return IN_THE_CLOUD if any(map(os.path.exists, placeholders)) else None
