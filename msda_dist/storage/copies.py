"""A local copy of a folder in a bucket, for the commands that work on files."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from msda_dist.errors import Failure, InputError
from msda_dist.storage import urls
from msda_dist.storage.files import PathLike, typed_path
from msda_dist.storage.links import leads_out, path_inside
from msda_dist.storage.ownership import RECORDS, record_of
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings

_PARALLEL_DOWNLOADS = 8
_PROBE = ".trial"

NameFilter = Callable[[str], bool]
"""Decides by a file's path within its folder."""


def is_copied(name: str) -> bool:
    """Locks, scratch files and paths that lead out of the folder are never copied."""
    return all(part == RECORDS or part[:1] not in ("", ".") for part in name.split("/"))


def file_states(folder: Path) -> dict[str, tuple[int, int]]:
    """The size and the time of each file that is copied, by its path within the folder.

    A link that leads out is skipped, because it could send any file of this machine to a bucket.
    """
    states = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if is_copied(name) and path.is_file() and not leads_out(path, folder):
            states[name] = path.stat().st_size, path.stat().st_mtime_ns
    return states


def download_all(remote: Remote, names: Iterable[str], folder: Path) -> None:
    def download(name: str) -> None:
        path = path_inside(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        remote.download(name, path)

    with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
        list(pool.map(download, names))


@contextmanager
def local_copy(place: PathLike, wanted: NameFilter) -> Iterator[Path]:
    """Yield a local `place` itself. For a bucket, yield a temporary copy of the `wanted` files."""
    if not urls.is_url(text := str(place)):
        yield typed_path(place)
        return
    remote = Remote(text, StorageSettings())
    if not (names := list(filter(is_copied, remote.names()))):
        raise InputError(f"There is nothing in {remote}. Check the address.")
    with _scratch(remote) as folder:
        download_all(remote, filter(wanted, names), folder)
        yield folder


@contextmanager
def sending_changes(folder: Path, place: PathLike, last: str = "") -> Iterator[None]:
    """If `place` is in a bucket, upload what the block writes in `folder`, ending with `last`."""
    if not urls.is_url(text := str(place)):
        yield
        return
    remote, before = Remote(text, StorageSettings()), file_states(folder)
    remote.check_writable("The output")
    remote.write(_PROBE, b"")  # A missing bucket or permission is found before the work.
    remote.remove(_PROBE)
    yield
    changed = [name for name, state in file_states(folder).items() if before.get(name) != state]
    for name in sorted(changed, key=lambda name: name == last):
        remote.upload(name, folder / name)


@contextmanager
def output_folder(place: PathLike, names: Collection[str], last: str = "") -> Iterator[Path]:
    """Yield a folder in which to write `names`. A bucket's other files appear in it as empty."""
    if not urls.is_url(text := str(place)):
        yield typed_path(place)
        return
    remote = Remote(text, StorageSettings())
    remote.check_writable("--out")
    with _scratch(remote) as folder:
        for name in filter(is_copied, remote.names()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        _fetch_with_records(remote, names, folder)
        with sending_changes(folder, text, last):
            yield folder


@contextmanager
def output_file(place: PathLike) -> Iterator[Path]:
    """Yield a path to write, which is then sent if `place` is in a bucket."""
    if not urls.is_url(text := str(place)):
        yield typed_path(place)
        return
    parent, name = urls.parent_and_name(text)
    remote = Remote(parent, StorageSettings())
    with _scratch(remote) as folder:
        _fetch_with_records(remote, [name], folder)
        with sending_changes(folder, parent):
            yield folder / name


def _fetch_with_records(remote: Remote, names: Collection[str], folder: Path) -> None:
    """Fetch files with their checksums, so that `ownership` protects those in a bucket too."""
    for name in (*names, *map(record_of, names)):
        try:
            download_all(remote, [name], folder)
        except FileNotFoundError:
            (folder / name).unlink(missing_ok=True)


def shown(place: PathLike, name: str = "") -> str:
    """A folder, or a file in it, as a message names it."""
    folder = urls.public(str(place)).rstrip("/") or "/"
    return f"{folder}/{name}" if name else folder


@contextmanager
def _scratch(remote: Remote) -> Iterator[Path]:
    """Yield a temporary folder. In the message of a failure, the bucket's URL replaces its path."""
    with tempfile.TemporaryDirectory(prefix="msda-", ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except Failure as failure:
            failure.args = tuple(str(arg).replace(folder, str(remote)) for arg in failure.args)
            raise
