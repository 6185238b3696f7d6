"""The two kinds of input that a model can be given: pixels, or a frozen backbone's features."""

import hashlib
import io
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.augment.params import feature_params, strong_params, weak_params
from msda_dist.data.augment.views import strong_view, weak_view
from msda_dist.data.loading.decoding import Encoded
from msda_dist.data.loading.reader import Reader, by_shard
from msda_dist.data.loading.subsets import Sample
from msda_dist.data.manifest import Shard
from msda_dist.data.settings import AugmentSettings
from msda_dist.randomness import Draws
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import replacing

FORMAT_VERSION = 1
_FILES_KEPT_OPEN = 256


class Pixels:
    """Values are uint8 [rows, height, width, 3]."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def read(self, samples: Sequence[Sample]) -> tuple[Tensor, np.ndarray]:
        """Return the samples' values, and their labels in the manifest."""
        return self.reader.read(samples)

    def read_for_device(self, samples: Sequence[Sample]) -> tuple[Any, np.ndarray]:
        """As `read`, but any decoding is left to the training device."""
        files, labels = self.reader.stored(samples)
        return Encoded(files, self.reader.height_width, self.reader.fit), labels

    def view_params(self, view: str, draws: Draws, settings: AugmentSettings) -> Tensor:
        draw = weak_params if view == "weak" else strong_params
        return draw(draws, settings, *self.reader.height_width)

    @staticmethod
    def augment(view: str, values: Tensor, params: Tensor) -> Tensor:
        return (weak_view if view == "weak" else strong_view)(values, params)

    @staticmethod
    def for_model(values: Tensor) -> Tensor:
        """Scale real values to [rows, 3, height, width] from 0 to 1, channels last in memory."""
        return values.permute(0, 3, 1, 2) / 255


class CachedFeatures:
    """Values are float32 [rows, width], and the methods are those of `Pixels`.

    Each shard has a file that is named after its pixels, so other labels or folders find it too.
    """

    def __init__(self, reader: Reader, width: int, network: Any) -> None:
        """`network` is whatever tells this backbone and its weights from all others."""
        self.reader, self.width, self.folder = reader, width, cache_home() / "features"
        extractor = FORMAT_VERSION, network, reader.height_width, reader.fit
        self._extractor = json.dumps(extractor).encode()
        self._features = lru_cache(_FILES_KEPT_OPEN)(self._open)

    def read(self, samples: Sequence[Sample]) -> tuple[Tensor, np.ndarray]:
        features = np.empty((len(samples), self.width), np.float32)
        labels = np.empty(len(samples), np.int64)
        for shard, positions in by_shard(samples):
            rows = [samples[position].row for position in positions]
            features[positions] = self._features(shard)[rows]
            labels[positions] = self.reader.index(shard)["label"][rows]
        return torch.from_numpy(features), labels

    read_for_device = read

    def view_params(self, view: str, draws: Draws, settings: AugmentSettings) -> Tensor:
        return feature_params(draws, view, settings, self.width)

    @staticmethod
    def augment(view: str, values: Tensor, params: Tensor) -> Tensor:
        return values * params

    @staticmethod
    def for_model(values: Tensor) -> Tensor:
        return values

    def path(self, shard: Shard) -> Path:
        digest = hashlib.sha256(self._extractor + self.reader.index(shard)["content"].tobytes())
        return self.folder / f"{digest.hexdigest()[:32]}.npy"

    def has(self, shard: Shard) -> bool:
        try:
            return self._open(shard).shape == (shard.count, self.width)
        except (FileNotFoundError, EOFError, ValueError):
            return False

    def keep(self, shard: Shard, features: np.ndarray) -> None:
        np.save(content := io.BytesIO(), features.astype(np.float32))  # It hides a file's errno.
        with replacing(self.path(shard), is_shared=True) as scratch:
            scratch.write_bytes(content.getbuffer())

    def _open(self, shard: Shard) -> np.ndarray:
        return np.load(self.path(shard), mmap_mode="r")


Inputs = Pixels | CachedFeatures
