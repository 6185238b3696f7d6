"""Opening a set of shards, local or remote. No byte is used before its file's checksum matches."""

import hashlib
import json
import os
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from msda_dist.data.loading.subsets import Subset
from msda_dist.data.manifest import (
    INDEX_ROW,
    MANIFEST,
    NO_LABEL,
    Manifest,
    Shard,
    StoredFile,
    parse_manifest,
)
from msda_dist.data.verified import VerifiedFiles
from msda_dist.errors import InputError, is_transient
from msda_dist.storage import urls
from msda_dist.storage.cache import Cache, cache_home
from msda_dist.storage.files import typed_path
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings
from msda_dist.storage.shared_file import SharedFile


class DamagedShard(InputError):
    @classmethod
    def at(cls, store: "Store", file: StoredFile, problem: str) -> "DamagedShard":
        return cls(f"{store}/{file.path} {problem}. Copy it again, or rebuild the shards.")


class Store(ABC):
    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.verified = manifest, VerifiedFiles(manifest, SharedFile.create())

    @abstractmethod
    def open(self, file: StoredFile) -> BinaryIO:
        """Open the file once its checksum has matched. Its position is undefined."""

    def check(self, file: StoredFile) -> None:
        """Verify the stored file again, even if it has been verified or cached before."""
        self.verified.forget(file)
        self.open(file).close()

    @abstractmethod
    def prepare(self, shards: Iterable[Shard]) -> None:
        """Check quickly for anything that would stop a run that reads `shards`."""

    def index(self, shard: Shard) -> np.ndarray:
        with self.open(shard.index) as file:
            rows = np.frombuffer(os.pread(file.fileno(), shard.index.size, 0), INDEX_ROW)
        # A checksum vouches for the copy, but not for the program that wrote the original.
        is_inside = rows["offset"].astype(float) + rows["size"] <= shard.size
        is_label = (rows["label"] >= NO_LABEL) & (rows["label"] < len(self.manifest.classes))
        if not (is_inside & is_label).all():
            raise DamagedShard.at(self, shard.index, "does not fit its shard and its classes")
        return rows

    def rows(self, subset: Subset) -> np.ndarray:
        """Return the index row of each sample."""
        return np.concatenate(
            [self.index(segment.shard)[segment.rows] for segment in subset.segments]
        )

    def metadata(self, subset: Subset) -> list[dict[str, str]]:
        """Return each sample's `domain`, its original `path` and any `group`."""
        found = []
        for segment in subset.segments:
            with self.open(segment.shard) as file:
                file.seek(0)
                with tarfile.open(fileobj=file) as archive:
                    members = [archive.extractfile(m) for m in archive if m.name.endswith(".json")]
                    of_shard = [json.load(member) for member in members if member]
            found += [of_shard[row] for row in segment.rows]
        return found

    def _verify(self, opened: BinaryIO, file: StoredFile, *, by_time: bool) -> str | None:
        """Return the file's problem, if any. A verified file is hashed again only if it changed."""
        status = os.fstat(opened.fileno())
        state = status.st_ino, status.st_size, status.st_mtime_ns if by_time else 0
        if self.verified.has(file, state):
            return None
        with self.verified.locked(file):
            if not self.verified.has(file, state) and (problem := _problem(opened, file)):
                return problem
            self.verified.add(file, state)
        return None


def open_store(root: str, settings: StorageSettings | None = None) -> Store:
    if urls.is_url(root):
        return RemoteStore(root, settings or StorageSettings())
    return LocalStore(typed_path(root))


def _problem(opened: BinaryIO, file: StoredFile) -> str | None:
    if problem := _size_problem(opened, file):
        return problem
    if hashlib.file_digest(opened, "sha256").hexdigest() != file.sha256:  # type: ignore[call-overload]
        return "has been altered: its checksum is not the manifest's"
    return None


def _size_problem(opened: BinaryIO, file: StoredFile) -> str | None:
    if (size := os.fstat(opened.fileno()).st_size) == file.size:
        return None
    state = "is truncated" if size < file.size else "has been altered"
    return f"{state}: it has {size:,} bytes and should have {file.size:,}"


class LocalStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if not folder.exists():
            raise InputError(
                f"{folder} does not exist. Give the folder that `msda shards build --out` wrote."
            )
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"{folder} has no {MANIFEST}, so it is not a finished set of shards. If it holds "
                f"images, run `msda shards build {folder} --out DIR` and use DIR."
            )
        super().__init__(parse_manifest((folder / MANIFEST).read_bytes(), str(folder / MANIFEST)))

    def __str__(self) -> str:
        return str(self._folder)

    def open(self, file: StoredFile) -> BinaryIO:
        opened = self._open(file)
        if problem := self._verify(opened, file, by_time=True):
            opened.close()
            raise DamagedShard.at(self, file, problem)
        return opened

    def prepare(self, shards: Iterable[Shard]) -> None:
        for file in (file for shard in shards for file in (shard, shard.index)):
            with self._open(file) as opened:
                if problem := _size_problem(opened, file):
                    raise DamagedShard.at(self, file, problem)

    def _open(self, file: StoredFile) -> BinaryIO:
        try:
            return (self._folder / file.path).open("rb")
        except FileNotFoundError:
            raise DamagedShard.at(self, file, "is missing") from None
        except OSError as error:
            if is_transient(error):
                raise
            raise DamagedShard.at(self, file, f"cannot be read: {error.strerror}") from None


class RemoteStore(Store):
    def __init__(self, url: str, settings: StorageSettings) -> None:
        self._remote = Remote(url, settings)
        folder = Path(settings.cache_dir) if settings.cache_dir else cache_home() / "shards"
        self.cache = Cache(folder, int(settings.cache_gb * 1e9))
        try:
            super().__init__(parse_manifest(self._remote.read(MANIFEST), f"{self}/{MANIFEST}"))
        except FileNotFoundError as error:
            raise InputError(
                f"{error}. Give the address of the folder that `msda shards build` wrote."
            ) from None

    def __str__(self) -> str:
        return str(self._remote)

    def open(self, file: StoredFile) -> BinaryIO:
        for _ in range(2):
            opened = self.cache.open(file.sha256, file.size, lambda to: self._fetch(file, to))
            # The cache touches a file whenever it is used, so its time is no sign of a change.
            if (problem := self._verify(opened, file, by_time=False)) is None:
                return opened
            opened.close()
            self.cache.forget(file.sha256)
        raise DamagedShard(
            f"The copy of {file.path} in {self.cache.folder} {problem}. "
            "Set storage.cache_dir to a folder on a sound disk."
        )

    def check(self, file: StoredFile) -> None:
        self.prepare([file] if isinstance(file, Shard) else [])
        self.cache.forget(file.sha256)
        super().check(file)

    def prepare(self, shards: Iterable[Shard]) -> None:
        largest = max((shard.size for shard in shards), default=0)
        if largest > self.cache.limit:
            raise InputError(
                f"storage.cache_gb is less than one shard, {largest / 1e9:.3g} GB. Raise it."
            )

    def _fetch(self, file: StoredFile, to: Path) -> None:
        def check(path: Path) -> None:
            with path.open("rb") as opened:
                self.verified.forget(file)  # A new copy may get the inode of an evicted one.
                if problem := self._verify(opened, file, by_time=False):
                    raise ValueError(f"it {problem}")

        try:
            self._remote.download(file.path, to, check)
        except FileNotFoundError:
            raise DamagedShard.at(self, file, "is missing") from None
