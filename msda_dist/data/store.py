"""Opening a set of shards, local or remote. No byte is used before its file's checksum matches."""

import hashlib
import os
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
from msda_dist.errors import InputError
from msda_dist.storage import urls
from msda_dist.storage.cache import Cache, cache_home
from msda_dist.storage.files import typed_path
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings


class DamagedShard(InputError):
    @classmethod
    def at(cls, store: "Store", file: StoredFile, problem: str) -> "DamagedShard":
        return cls(f"{store}/{file.path} {problem}. Copy it again, or rebuild the shards.")


class Store(ABC):
    manifest: Manifest

    @abstractmethod
    def open(self, file: StoredFile) -> BinaryIO:
        """The file, checked, at any position."""

    @abstractmethod
    def check(self, file: StoredFile) -> None:
        """Read the stored file itself, whatever has been checked or cached before."""

    @abstractmethod
    def prepare(self, shards: Iterable[Shard]) -> None:
        """Find, quickly, what would stop a run that reads `shards`."""

    def index(self, shard: Shard) -> np.ndarray:
        with self.open(shard.index) as file:
            rows = np.frombuffer(os.pread(file.fileno(), shard.index.size, 0), INDEX_ROW)
        # A checksum vouches for the copy, but not for the program that wrote the original.
        is_inside = rows["offset"].astype(float) + rows["size"] <= shard.size
        is_label = (rows["label"] >= NO_LABEL) & (rows["label"] < len(self.manifest.classes))
        if not (is_inside & is_label).all():
            raise DamagedShard.at(self, shard.index, "does not fit its shard and its classes")
        return rows

    def rows(self, part: Subset) -> np.ndarray:
        """The index's row for each sample."""
        return np.concatenate([self.index(each.shard)[each.rows] for each in part.segments])


def open_store(root: str, settings: StorageSettings | None = None) -> Store:
    if urls.is_url(root):
        return RemoteStore(root, settings or StorageSettings())
    return LocalStore(typed_path(root))


class _Checker:
    """Hashes a file once, and again only if it has been replaced or written to."""

    def __init__(self, *, watch_time: bool) -> None:
        self._seen: dict[str, tuple[int, ...]] = {}
        self._watch_time = watch_time

    def problem(self, opened: BinaryIO, file: StoredFile) -> str | None:
        status = os.fstat(opened.fileno())
        state = status.st_ino, status.st_size, status.st_mtime_ns * self._watch_time
        if self._seen.get(file.path) == state:
            return None
        if (problem := _problem(opened, file)) is None:
            self._seen[file.path] = state
        return problem


def _problem(opened: BinaryIO, file: StoredFile) -> str | None:
    if problem := _size_problem(os.fstat(opened.fileno()).st_size, file):
        return problem
    if hashlib.file_digest(opened, "sha256").hexdigest() != file.sha256:  # type: ignore[call-overload]
        return "has been altered: its checksum is not the manifest's"
    return None


def _size_problem(size: int, file: StoredFile) -> str | None:
    if size == file.size:
        return None
    state = "is truncated" if size < file.size else "has been altered"
    return f"{state}: it has {size:,} bytes and should have {file.size:,}"


class LocalStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder, self._checker = folder, _Checker(watch_time=True)
        if not folder.exists():
            raise InputError(
                f"{folder} does not exist. Give the folder that `msda shards build --out` wrote."
            )
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"{folder} has no {MANIFEST}, so it is not a finished set of shards. If it holds "
                f"images, run `msda shards build {folder} --out DIR` and use DIR."
            )
        self.manifest = parse_manifest((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))

    def __str__(self) -> str:
        return str(self._folder)

    def open(self, file: StoredFile) -> BinaryIO:
        opened = self._open(file)
        if problem := self._checker.problem(opened, file):
            opened.close()
            raise DamagedShard.at(self, file, problem)
        return opened

    def check(self, file: StoredFile) -> None:
        with self._open(file) as opened:
            if problem := _problem(opened, file):
                raise DamagedShard.at(self, file, problem)

    def prepare(self, shards: Iterable[Shard]) -> None:
        for file in (file for shard in shards for file in (shard, shard.index)):
            with self._open(file) as opened:
                if problem := _size_problem(os.fstat(opened.fileno()).st_size, file):
                    raise DamagedShard.at(self, file, problem)

    def _open(self, file: StoredFile) -> BinaryIO:
        try:
            return (self._folder / file.path).open("rb")
        except FileNotFoundError:
            raise DamagedShard.at(self, file, "is missing") from None
        except OSError as error:
            raise DamagedShard.at(self, file, f"cannot be read: {error.strerror}") from None


class RemoteStore(Store):
    def __init__(self, url: str, settings: StorageSettings) -> None:
        self._remote = Remote(url, settings)
        # The cache keeps its order of use in the files' times.
        self._checker = _Checker(watch_time=False)
        folder = Path(settings.cache_dir) if settings.cache_dir else cache_home() / "shards"
        self.cache = Cache(folder, int(settings.cache_gb * 1e9))
        try:
            self.manifest = parse_manifest(self._remote.read(MANIFEST), f"{self}/{MANIFEST}")
        except FileNotFoundError as error:
            raise InputError(
                f"{error}. Give the address of the folder that `msda shards build` wrote."
            ) from None

    def __str__(self) -> str:
        return str(self._remote)

    def open(self, file: StoredFile) -> BinaryIO:
        for _ in range(2):
            opened = self.cache.open(file.sha256, file.size, lambda to: self._fetch(file, to))
            if (problem := self._checker.problem(opened, file)) is None:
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
        self.open(file).close()

    def prepare(self, shards: Iterable[Shard]) -> None:
        largest = max((shard.size for shard in shards), default=0)
        if largest > self.cache.limit:
            raise InputError(
                f"storage.cache_gb is less than one shard, {largest / 1e9:.3g} GB. Raise it."
            )

    def _fetch(self, file: StoredFile, to: Path) -> None:
        def check(path: Path) -> None:
            with path.open("rb") as opened:
                if problem := _problem(opened, file):
                    raise ValueError(f"it {problem}")

        try:
            self._remote.download(file.path, to, check)
        except FileNotFoundError:
            raise DamagedShard.at(self, file, "is missing") from None
