"""Decoded images, kept once for all the ranks and loader workers of a node."""

import mmap
import os
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from msda_dist.storage.shared_file import SharedFile


class MemoryCache:
    """The file has a flag for every sample id, and then a place for every sample's pixels.

    No lock is needed: a flag is set only after its pixels are written, and whoever writes them
    writes the same bytes. Pixels are read and not mapped, since every worker would otherwise build
    page tables for the whole data set.
    """

    def __init__(self, file: SharedFile, samples: int, has_room: Callable[[int], bool]) -> None:
        """`has_room` says whether so many more bytes may be taken now."""
        self._file, self._has_room = file, has_room
        self._first_image = -(-samples // mmap.PAGESIZE) * mmap.PAGESIZE
        os.posix_fallocate(file.descriptor, 0, self._first_image)
        self._is_kept = np.frombuffer(mmap.mmap(file.descriptor, samples), bool)

    def __len__(self) -> int:
        return int(self._is_kept.sum())

    def has(self, ids: np.ndarray) -> np.ndarray:
        return self._is_kept[ids]

    def load(self, ids: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Fill in the rows of `images` that are kept, and return the numbers of the other rows."""
        is_kept, offsets = self.has(ids), self._offsets(ids, images)
        for row in np.flatnonzero(is_kept).tolist():
            os.preadv(self._file.descriptor, [images[row].data], offsets[row])
        return np.flatnonzero(~is_kept)

    def keep(self, ids: np.ndarray, images: np.ndarray, rows: np.ndarray) -> None:
        """Keep these rows of `images`, if there is room."""
        if not len(rows) or not self._has_room(len(rows) * images[0].nbytes):
            return
        offsets = self._offsets(ids, images)
        with suppress(OSError):  # There was no room after all.
            for row in rows.tolist():
                written = os.pwrite(self._file.descriptor, images[row].data, offsets[row])
                if written == images[row].nbytes:
                    self._is_kept[ids[row]] = True

    def _offsets(self, ids: np.ndarray, images: np.ndarray) -> list[int]:
        return (self._first_image + ids * int(np.prod(images.shape[1:]))).tolist()
