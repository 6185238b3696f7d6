"""The one rule for outputs: a command replaces only what it wrote and nobody has changed.

Each such file has its checksum in the hidden folder `.msda` beside it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.storage.files import check_version, replacing, sha256, write_json
from msda_dist.storage.links import make_subfolder
from msda_dist.storage.stored_json import parse_json

FORMAT_VERSION = 1
RECORDS = ".msda"

_HIDDEN_OR_LOG = re.compile(
    r"\..*|lost\+found|.*\.(log|out|err|[oe]\d+)|(std(out|err)|log)(\.txt)?"
)
_OVERWRITE = ContextVar("overwrite", default=False)

WasOurs = Callable[[Path], bool]
"""Decides whether a file that has no checksum on record is known by other means to be ours."""


def never(path: Path) -> bool:
    return False


def always(path: Path) -> bool:
    """For the names of our reports, in a folder that is known to be a run's or a study's."""
    return True


@contextmanager
def overwriting(overwrite: bool) -> Iterator[None]:
    """Apply the user's `--overwrite` to all that the block writes."""
    token = _OVERWRITE.set(overwrite)
    try:
        yield
    finally:
        _OVERWRITE.reset(token)


def may_overwrite() -> bool:
    return _OVERWRITE.get()


def record_of(name: str) -> str:
    return f"{RECORDS}/{name[:200]}.sha256"


def has_record(path: Path) -> bool:
    return _checksums(path) is not None


def is_ours(path: Path, was_ours: WasOurs = never) -> bool:
    if (checksums := _checksums(path)) is None:
        return path.is_file() and was_ours(path)
    return path.is_file() and sha256(path) in checksums


def check_replaceable(path: Path, was_ours: WasOurs = never) -> None:
    if path.exists() and not may_overwrite() and not is_ours(path, was_ours):
        how = "is not one that msda wrote" if _checksums(path) is None else "has been changed"
        raise InputError(
            f"The file {path} {how}, and would be replaced. Move it away, choose another place, "
            "or give --overwrite."
        )


@contextmanager
def writing(path: Path, was_ours: WasOurs = never) -> Iterator[Path]:
    """Like `replacing`, for an output. The checksums match the file even after a kill."""
    check_replaceable(path, was_ours)
    with ExitStack() as recorded, replacing(path) as scratch:
        yield scratch
        check_replaceable(path, was_ours)
        recorded.enter_context(expecting(path, scratch))


@contextmanager
def expecting(path: Path, new: Path) -> Iterator[None]:
    """For a block that moves `new` to `path`. Until it ends, both checksums are on record."""
    checksum = sha256(new)
    _record(path, [checksum, sha256(path)] if path.is_file() else [checksum])
    yield
    _record(path, [checksum])


def write(path: Path, content: bytes, was_ours: WasOurs = never) -> None:
    with writing(path, was_ours) as scratch:
        scratch.write_bytes(content)


def adopt(path: Path) -> None:
    """Record a file that is known to be ours."""
    if path.is_file() and _checksums(path) is None:
        _record(path, [sha256(path)])


def remove(path: Path, was_ours: WasOurs = never) -> None:
    """Remove a file, but only if it is ours."""
    if is_ours(path, was_ours):
        path.unlink()


def foreign_files(folder: Path, ours: tuple[str, ...] = ()) -> list[str]:
    """The names in a folder, except `ours`, hidden files and a scheduler's logs."""
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    return [name for name in names if name not in ours and not _HIDDEN_OR_LOG.fullmatch(name)]


def _checksums(path: Path) -> list[str] | None:
    record = path.parent / record_of(path.name)
    try:
        stored = parse_json(record.read_bytes())
        check_version(stored["format_version"], FORMAT_VERSION, str(record))
        return list(stored["sha256"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        return []


def _record(path: Path, checksums: list[str]) -> None:
    make_subfolder(path.parent, RECORDS)
    stored = {"format_version": FORMAT_VERSION, "sha256": checksums}
    write_json(path.parent / record_of(path.name), stored)
