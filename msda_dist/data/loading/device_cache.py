"""Decoded images, kept on a rank's training device."""

import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Lookup(NamedTuple):
    """Stands in for a stream's images, of which the device already has some."""

    places: Tensor
    """Where each row is in the cache, once the new images are."""
    new_images: Any
    """The images that the device lacks: a tensor, or `Encoded` until they get there."""
    new_places: Tensor
    new_places_on_host: np.ndarray


class DeviceCache:
    """Each image that fits has a fixed place in one tensor. The others pass through spare places.

    Loader workers call `plan`, ahead of the training process that calls `gather`. An image counts
    as kept only after its copy has been queued, and so before any batch that relies on it.
    """

    def __init__(
        self,
        ids: np.ndarray,
        spare: int,
        height_width: tuple[int, int],
        device: torch.device,
        room: Callable[[], int],
    ) -> None:
        """`ids` are all the samples that batches can have, and `spare` the most rows of a stream.

        `room` gives the bytes that may be taken.
        """
        self._ids, self._spare, self._room = np.unique(ids), spare, room
        self._images = torch.empty((spare, *height_width, 3), dtype=torch.uint8, device=device)
        self._place_count = _shared_zeros(1, np.int64)
        self._is_kept = _shared_zeros(spare + len(self._ids), np.bool_)
        self._has_grown = False

    def __len__(self) -> int:
        return int(self._is_kept.sum())

    def grow(self) -> None:
        """Allocate the cache. Call this after a step, when the step's memory use is known."""
        if self._has_grown:
            return
        self._has_grown, shape = True, self._images.shape[1:]
        count = self._spare + max(0, min(len(self._ids), self._room() // shape.numel()))
        try:
            self._images = self._images.new_empty((count, *shape))
        except torch.OutOfMemoryError:  # Another job has taken the room meanwhile.
            return
        self._place_count[0] = count

    def has(self, ids: np.ndarray) -> np.ndarray:
        return self._is_kept[self._fixed_places(ids)]

    def plan(self, ids: np.ndarray, read: Callable[[np.ndarray], Any]) -> Lookup:
        """`read` gives the images of the rows that it is given."""
        places = self._fixed_places(ids)
        places = np.where(places < self._place_count[0], places, np.arange(len(ids)))
        rows = np.flatnonzero(~self._is_kept[places])
        return Lookup(torch.tensor(places), read(rows), torch.tensor(places[rows]), places[rows])

    def gather(self, lookup: Lookup) -> Tensor:
        """The images, from a `lookup` whose tensors are on the device."""
        if len(new_places := lookup.new_places_on_host):
            self._images.index_copy_(0, lookup.new_places, lookup.new_images)
            self._is_kept[new_places[new_places >= self._spare]] = True
        return self._images.index_select(0, lookup.places)

    def _fixed_places(self, ids: np.ndarray) -> np.ndarray:
        return self._spare + np.searchsorted(self._ids, ids)


def _shared_zeros(count: int, dtype: type[np.generic]) -> np.ndarray:
    """Zeros that forked processes share with this one."""
    return np.frombuffer(mmap.mmap(-1, count * np.dtype(dtype).itemsize), dtype)
