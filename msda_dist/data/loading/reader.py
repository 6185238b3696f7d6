"""Reading and decoding chosen samples, each with one read at an offset from the shard's index."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.images import Fit
from msda_dist.data.loading.decoding import to_input
from msda_dist.data.loading.memory_cache import MemoryCache
from msda_dist.data.loading.subsets import Sample
from msda_dist.data.manifest import Shard
from msda_dist.data.store import DamagedShard, Store

_INDEXES_KEPT = 1024


class ShardReader:
    def __init__(self, store: Store, height_width: tuple[int, int], fit: Fit) -> None:
        self.store, self.height_width, self.fit = store, height_width, fit
        self.index = lru_cache(_INDEXES_KEPT)(store.index)
        self.cache: MemoryCache | None = None

    def read(self, samples: Sequence[Sample]) -> tuple[Tensor, np.ndarray]:
        """Return uint8 images [n, height, width, 3], and the manifest's labels [n]."""
        return self.images(samples), self.labels(samples)

    def images(self, samples: Sequence[Sample], keep: bool = False) -> Tensor:
        """With `keep`, the cache gains what had to be decoded."""
        images = np.empty((len(samples), *self.height_width, 3), np.uint8)
        ids = to_id_array(samples)
        rows = np.arange(len(ids)) if self.cache is None else self.cache.load(ids, images)
        wanted = [samples[row] for row in rows.tolist()]
        for row, sample, stored in zip(rows, wanted, self.files(wanted), strict=True):
            try:
                images[row] = to_input(stored, self.height_width, self.fit)
            except (ValueError, OSError, SyntaxError):  # The last is Pillow's for a broken PNG.
                problem = f"has no image at sample {sample.row}"
                raise DamagedShard.at(self.store, sample.shard, problem) from None
        if keep and self.cache is not None:
            self.cache.keep(ids, images, rows)
        return torch.from_numpy(images)

    def stored(self, samples: Sequence[Sample]) -> tuple[list[bytes], np.ndarray]:
        """Like `read`, but the images are still encoded as their shards hold them."""
        return self.files(samples), self.labels(samples)

    def files(self, samples: Sequence[Sample]) -> list[bytes]:
        files = [b""] * len(samples)
        for shard, positions in by_shard(samples):
            index = self.index(shard)
            with self.store.open(shard) as file:
                for position in positions:
                    offset, size = index[samples[position].row].item()[:2]
                    files[position] = os.pread(file.fileno(), size, offset)
        return files

    def labels(self, samples: Sequence[Sample]) -> np.ndarray:
        labels = np.empty(len(samples), np.int64)
        for shard, positions in by_shard(samples):
            labels[positions] = self.index(shard)["label"][[samples[n].row for n in positions]]
        return labels


def to_id_array(samples: Sequence[Sample]) -> np.ndarray:
    return np.array([sample.id for sample in samples], np.int64)


def by_shard(samples: Sequence[Sample]) -> list[tuple[Shard, list[int]]]:
    """Group the samples' positions by shard."""
    found = defaultdict(list)
    for position, sample in enumerate(samples):
        found[sample.shard.path].append(position)
    return [(samples[positions[0]].shard, positions) for positions in found.values()]
