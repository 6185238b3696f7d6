"""Local files that are either whole or absent, whenever the process is killed."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from msda_dist.errors import InputError, as_failure, is_full_disk
from msda_dist.storage import urls
from msda_dist.storage.links import path_inside

PathLike = str | os.PathLike[str]

LOCK = ".lock"


def is_file(path: PathLike) -> bool:
    """Unlike `Path.is_file`, this accepts any text, even one too long to be a file's name."""
    return os.path.isfile(path)  # noqa: PTH113


def typed_path(text: PathLike) -> Path:
    """Turn a path that the user typed into a `Path`, expanding `~` if it names a known user.

    A shell leaves `~` alone after `key=`, and never sees one in a recipe.
    """
    if "\0" in (text := os.fspath(text)):
        raise InputError(f"The path {text!r} has a NUL character. Take it out.")
    if urls.is_url(text):
        raise InputError(f"{urls.public(text)} is an address. Give a path on this machine here.")
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    try:
        path.exists()
    except OSError as error:  # Any other fault is reported when the path is used.
        if error.errno == errno.ENAMETOOLONG:
            raise as_failure(error) from None
    return path


@contextmanager
def replacing(path: Path, is_shared: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write, which replaces `path` if the block raises nothing.

    Several processes may write a path that `is_shared` at once, even from several machines.
    A link at either name is replaced, and what it leads to stays as it is.
    """
    scratch = path.with_name(f".{uuid.uuid4().hex if is_shared else path.name}.partial")
    scratch.unlink(missing_ok=True)
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    except OSError as error:
        if is_full_disk(error):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, busy: str) -> Iterator[None]:
    """Lock a folder, or refuse with the message `busy`.

    A POSIX record lock ends with this process, and forked workers do not inherit it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if (lock := folder / LOCK).is_symlink():
        lock.unlink(missing_ok=True)
    with lock.open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(busy) from None
        yield


def open_to_append(path: Path) -> BinaryIO:
    detach(path)
    return path.open("ab")


def detach(path: Path) -> None:
    """Make a file safe to change in place: refuse a link that leads out, and copy a hard link."""
    path_inside(path.parent, path.name)
    if path.is_file() and path.stat().st_nlink > 1:
        with replacing(path) as scratch:
            shutil.copyfile(path, scratch)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def check_version(stored: Any, supported: int, what: str) -> None:
    """Refuse a file that a later release wrote."""
    if isinstance(stored, int) and stored > supported:
        raise InputError(
            f"{what} has format version {stored}, and this release reads up to {supported}. "
            "Upgrade msda_dist."
        )
