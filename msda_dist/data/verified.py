"""Which files of a set of shards have matched their checksums, for all the processes of a node."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msda_dist.data.manifest import Manifest, StoredFile
from msda_dist.storage.shared_file import SharedFile

State = tuple[int, int, int]
"""A file's inode, size and time when it was verified."""

_RECORD = struct.Struct("<QQq")


class VerifiedFiles:
    """Each file has a record in `shared`. Without that, each process verifies for itself."""

    def __init__(self, manifest: Manifest, shared: SharedFile | None) -> None:
        files = (file for shard in manifest.shards for file in (shard, shard.index))
        self._offsets = {file.path: number * _RECORD.size for number, file in enumerate(files)}
        self._shared, self._states = shared, dict[str, State]()

    def has(self, file: StoredFile, state: State) -> bool:
        if self._states.get(file.path) != state and self._shared:
            record = os.pread(self._shared.descriptor, _RECORD.size, self._offsets[file.path])
            if record == _RECORD.pack(*state):
                self._states[file.path] = state
        return self._states.get(file.path) == state

    def add(self, file: StoredFile, state: State) -> None:
        self._states[file.path] = state
        if self._shared:
            with suppress(OSError):  # The others then verify it too.
                os.pwrite(self._shared.descriptor, _RECORD.pack(*state), self._offsets[file.path])

    def forget(self, file: StoredFile) -> None:
        self.add(file, (0, 0, 0))

    @contextmanager
    def locked(self, file: StoredFile) -> Iterator[None]:
        """Workers reach a new shard together. One hashes it, while the others wait here."""
        self._lock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            self._lock(file, fcntl.LOCK_UN)

    def _lock(self, file: StoredFile, operation: int) -> None:
        if self._shared:
            with suppress(OSError):  # The kernel may take waiting threads for a deadlock.
                fcntl.lockf(self._shared.descriptor, operation, 1, self._offsets[file.path])
