"""A frozen backbone's features in place of pixels: a cached file for each shard."""

import hashlib
import json
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.images import Fit
from msda_dist.data.loading.reader import Reader, by_shard
from msda_dist.data.loading.subsets import Sample
from msda_dist.data.manifest import Shard
from msda_dist.data.store import Store
from msda_dist.storage.cache import cache_home

FORMAT_VERSION = 1
_FILES_KEPT_OPEN = 256


class FeatureReader(Reader):
    """A file is named by its shard's pixels, so other labels or folders find it too."""

    width: int

    def __init__(
        self, store: Store, height_width: tuple[int, int], fit: Fit, width: int, network: Any
    ) -> None:
        """`network` is whatever tells this backbone and its weights from all others."""
        super().__init__(store, height_width, fit)
        self.width, self.folder = width, cache_home() / "features"
        self._maker = json.dumps([FORMAT_VERSION, network, height_width, fit]).encode()
        self._features = lru_cache(_FILES_KEPT_OPEN)(self._open)

    def inputs(self, samples: Sequence[Sample]) -> tuple[Tensor, np.ndarray]:
        features = np.empty((len(samples), self.width), np.float32)
        labels = np.empty(len(samples), np.int64)
        for shard, places in by_shard(samples):
            rows = [samples[place].row for place in places]
            features[places] = self._features(shard)[rows]
            labels[places] = self._index(shard)["label"][rows]
        return torch.from_numpy(features), labels

    def path(self, shard: Shard) -> Path:
        digest = hashlib.sha256(self._maker + self._index(shard)["content"].tobytes())
        return self.folder / f"{digest.hexdigest()[:32]}.npy"

    def has(self, shard: Shard) -> bool:
        try:
            return self._open(shard).shape == (shard.count, self.width)
        except (FileNotFoundError, EOFError, ValueError):
            return False

    def keep(self, shard: Shard, features: np.ndarray) -> None:
        """Several ranks may write the same file at once."""
        scratch = (path := self.path(shard)).with_suffix(f".{os.getpid()}.npy")
        np.save(scratch, features.astype(np.float32))
        scratch.replace(path)

    def _open(self, shard: Shard) -> np.ndarray:
        return np.load(self.path(shard), mmap_mode="r")
