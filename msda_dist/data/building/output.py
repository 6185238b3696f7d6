"""Where a build goes: a folder or a bucket.

Shards are written in a workshop, which a killed build leaves for the next one. They are published
once all are there, the manifest last, so readers see the old set or the new one, whole.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from msda_dist.data.manifest import MANIFEST, Manifest, parse_manifest
from msda_dist.errors import InputError
from msda_dist.progress import ProgressBar
from msda_dist.storage import urls
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import locked, typed_path, write_json
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings

_WORKSHOP = ".building"
_UPLOADS_AT_ONCE = 8


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.workshop = path, path / _WORKSHOP
        is_ours = (path / MANIFEST).exists() or self.workshop.exists()
        if path.exists() and not is_ours and (path.is_file() or any(path.iterdir())):
            raise InputError(f"{path} is not an empty folder. Give --out a new or empty one.")

    def __str__(self) -> str:
        return str(self.path)

    def existing(self) -> Manifest | None:
        path = self.path / MANIFEST
        return parse_manifest(path.read_bytes(), str(path)) if path.exists() else None

    def publish(self, names: Sequence[str], track: ProgressBar) -> None:
        """Files of the workshop."""
        for name in names:
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.workshop / name).replace(self.path / name)


class Bucket(Folder):
    def __init__(self, url: str) -> None:
        self._remote = Remote(url, StorageSettings())
        self._remote.check_writable("--out")
        name = hashlib.sha256(str(self._remote).encode()).hexdigest()[:16]
        super().__init__(cache_home() / "building" / name)
        # Finds a missing bucket or permission before hours of work.
        self._remote.write(_WORKSHOP, b"")
        self._remote.remove(_WORKSHOP)

    def __str__(self) -> str:
        return str(self._remote)

    def existing(self) -> Manifest | None:
        if MANIFEST not in self._remote.names():
            return None
        return parse_manifest(self._remote.read(MANIFEST), f"{self}/{MANIFEST}")

    def publish(self, names: Sequence[str], track: ProgressBar) -> None:
        with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
            uploads = pool.map(lambda name: self._remote.upload(name, self.workshop / name), names)
            list(track(uploads, len(names), "Uploading"))


@contextmanager
def destination(out: str) -> Iterator[Folder]:
    """A refused build takes away the workshop that it made, and the folder if it made that."""
    place = Bucket(out) if urls.is_url(out) else Folder(typed_path(out))
    is_new, is_continued = not place.path.exists(), place.workshop.exists()

    def clear() -> None:
        shutil.rmtree(place.workshop)
        if is_new:
            with suppress(OSError):
                place.path.rmdir()

    busy = f"Another build is writing to {place}. Wait for it, or change --out."
    with locked(place.workshop, busy):
        try:
            yield place
        except InputError:
            if not is_continued:
                clear()
            raise
        clear()


def publish(place: Folder, manifest: Manifest, added: Sequence[str], track: ProgressBar) -> None:
    shards = manifest.shards_of(added)
    write_json(place.workshop / MANIFEST, manifest.model_dump(mode="json"))
    place.publish([file.path for shard in shards for file in (shard, shard.index)], track)
    place.publish([MANIFEST], track)
