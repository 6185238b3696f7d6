"""Where a build's shards go: a folder or a bucket.

Shards are written in a staging folder, which a killed build leaves for the next one. They are
published once all are there, the manifest last, so readers see the old set or the new one, whole.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tenacity import retry, stop_after_attempt, wait_fixed

from msda_dist.data.manifest import MANIFEST, Manifest, parse_manifest
from msda_dist.errors import InputError
from msda_dist.progress import ProgressBar
from msda_dist.storage import urls
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import LOCK, locked, typed_path, write_json
from msda_dist.storage.links import path_inside, refuse_links_out
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings

_STAGING = ".building"
_UPLOADS_AT_ONCE = 8


class FolderOutput:
    def __init__(self, path: Path) -> None:
        self.path, self.staging = path, path / _STAGING
        is_ours = (path / MANIFEST).exists() or self.staging.exists()
        if path.exists() and not is_ours and (path.is_file() or any(path.iterdir())):
            raise InputError(f"{path} is not an empty folder. Give --out a new or empty one.")

    def __str__(self) -> str:
        return str(self.path)

    def existing(self) -> Manifest | None:
        path = self.path / MANIFEST
        return parse_manifest(path.read_bytes(), str(path)) if path.exists() else None

    def publish(self, manifest: Manifest, added: Sequence[str], track: ProgressBar) -> None:
        """Move the shards of the `added` domains into place, and then the manifest."""
        write_json(self.staging / MANIFEST, manifest.model_dump(mode="json"))
        shards = manifest.shards_of(added)
        self._move([file.path for shard in shards for file in (shard, shard.index)], track)
        self._move([MANIFEST], track)

    def _move(self, names: Sequence[str], track: ProgressBar) -> None:
        for name in names:
            place = path_inside(self.path, name)
            place.parent.mkdir(exist_ok=True)
            (self.staging / name).replace(place)


class BucketOutput(FolderOutput):
    def __init__(self, url: str) -> None:
        self._remote = Remote(url, StorageSettings())
        self._remote.check_writable("--out")
        name = hashlib.sha256(str(self._remote).encode()).hexdigest()[:16]
        super().__init__(cache_home() / "building" / name)
        # A trial write finds a missing bucket or permission before hours of work are spent.
        self._remote.write(_STAGING, b"")
        self._remote.remove(_STAGING)

    def __str__(self) -> str:
        return str(self._remote)

    def existing(self) -> Manifest | None:
        if MANIFEST not in self._remote.names():
            return None
        return parse_manifest(self._remote.read(MANIFEST), f"{self}/{MANIFEST}")

    def _move(self, names: Sequence[str], track: ProgressBar) -> None:
        with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
            uploads = pool.map(lambda name: self._remote.upload(name, self.staging / name), names)
            list(track(uploads, len(names), "Uploading"))


@contextmanager
def open_output(out: str) -> Iterator[FolderOutput]:
    """Lock the output. A refused build removes the folders that it made, and no others."""
    output = BucketOutput(out) if urls.is_url(out) else FolderOutput(typed_path(out))
    refuse_links_out(output.path, [_STAGING])
    is_new, is_continued = not output.path.exists(), output.staging.exists()

    busy = f"Another build is writing to {output}. Wait for it, or change --out."
    clean_up = False
    try:
        with locked(output.staging, busy):
            try:
                yield output
                clean_up = True
            except InputError:
                clean_up = not is_continued
                raise
            finally:
                if clean_up:
                    _empty(output.staging)
    finally:
        if clean_up:
            with suppress(OSError):
                _remove_unlocked(output.staging)
                if is_new:
                    output.path.rmdir()


def _empty(staging: Path) -> None:
    for path in staging.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != LOCK:
            path.unlink()


@retry(stop=stop_after_attempt(5), wait=wait_fixed(0.05), reraise=True)
def _remove_unlocked(staging: Path) -> None:
    """NFS and FUSE only rename a file that is open, and FUSE learns of its closing a bit later."""
    (staging / LOCK).unlink(missing_ok=True)
    staging.rmdir()
