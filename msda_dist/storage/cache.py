"""A folder of fetched files with a size limit, shared by the processes of a node."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from msda_dist.errors import is_full_disk


def cache_home() -> Path:
    return user_cache_path("msda_dist")


class Cache:
    """Files are named by their checksums, and the least recently used go first.

    Each file has a lock, so one process fetches it while the others wait. A `.claim` file, with the
    size in its name, reserves the space beforehand, so the limit holds during transfers too.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        (folder / "locks").mkdir(parents=True, exist_ok=True)

    def open(self, checksum: str, size: int, fetch: Callable[[Path], None]) -> BinaryIO:
        """Open a file, fetching it if need be. An open file stays readable if it is evicted."""
        path = self.folder / f"{checksum}.cached"
        with suppress(FileNotFoundError):
            return _open_and_touch(path)
        with self._lock(checksum):
            with suppress(FileNotFoundError):
                return _open_and_touch(path)
            claim = self.folder / f"{checksum}.{size}.claim"
            partial = path.with_suffix(".partial")
            try:
                claim.unlink(missing_ok=True)
                while not self._reserve(claim, size):
                    time.sleep(0.05)
                fetch(partial)
                file = partial.open("rb")
                with self._lock("room"):
                    partial.replace(path)
                    claim.unlink()
                return file
            except OSError as error:
                if is_full_disk(error):
                    error.filename = f"to the cache in {self.folder}"
                raise
            finally:
                partial.unlink(missing_ok=True)
                claim.unlink(missing_ok=True)

    def forget(self, checksum: str) -> None:
        (self.folder / f"{checksum}.cached").unlink(missing_ok=True)

    def _reserve(self, claim: Path, size: int) -> bool:
        """Evict files to make room. Return False while other transfers have claimed too much."""
        with self._lock("room"):
            free_bytes = (
                self.limit - size - sum(map(self._claimed_bytes, self.folder.glob("*.claim")))
            )
            if free_bytes < 0:
                return False
            files = []
            for path in self.folder.glob("*.cached"):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files.append((status.st_mtime_ns, status.st_size, path))
            for _, file_size, path in sorted(files, reverse=True):
                free_bytes -= file_size
                if free_bytes < 0:
                    path.unlink(missing_ok=True)
            claim.touch()
            return True

    def _claimed_bytes(self, claim: Path) -> int:
        """A claim's size. A claim whose lock is free was left by a killed process: delete it."""
        checksum, size, _ = claim.name.split(".")
        try:
            with self._lock(checksum).acquire(blocking=False):
                (self.folder / f"{checksum}.partial").unlink(missing_ok=True)
                claim.unlink(missing_ok=True)
                return 0
        except Timeout:
            return int(size)

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.folder / "locks" / name)


def _open_and_touch(path: Path) -> BinaryIO:
    file = path.open("rb")
    os.utime(file.fileno())
    return file
