"""The two kinds of input that a model can be given: pixels, or a frozen backbone's features."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.augment.params import feature_params, strong_params, weak_params
from msda_dist.data.augment.views import strong_view, weak_view
from msda_dist.data.loading.decoding import Encoded
from msda_dist.data.loading.feature_files import FeatureFiles
from msda_dist.data.loading.reader import ShardReader, by_shard
from msda_dist.data.loading.subsets import Sample
from msda_dist.data.settings import AugmentSettings
from msda_dist.randomness import Draws

_FILES_KEPT_OPEN = 256


class Pixels:
    """Values are uint8 [rows, height, width, 3]."""

    def __init__(self, reader: ShardReader) -> None:
        self.reader = reader

    def read(self, samples: Sequence[Sample]) -> tuple[Tensor, np.ndarray]:
        """Return the samples' values, and their labels in the manifest."""
        return self.reader.read(samples)

    def for_training(self, samples: Sequence[Sample], decode: str) -> Any:
        """The values alone. With `decode="device"`, decoding is left to the training device."""
        if decode == "device":
            return Encoded(self.reader.files(samples), self.reader.height_width, self.reader.fit)
        return self.reader.images(samples, keep=True)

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
    """Values are float32 [rows, width], and the methods are those of `Pixels`."""

    def __init__(self, reader: ShardReader, files: FeatureFiles) -> None:
        assert files.width
        self.reader, self.files, self.width = reader, files, files.width
        self._features = lru_cache(_FILES_KEPT_OPEN)(files.open)

    def read(self, samples: Sequence[Sample]) -> tuple[Tensor, np.ndarray]:
        return self.for_training(samples, "host"), self.reader.labels(samples)

    def for_training(self, samples: Sequence[Sample], decode: str) -> Tensor:
        features = np.empty((len(samples), self.width), np.float32)
        for shard, positions in by_shard(samples):
            features[positions] = self._features(shard)[[samples[n].row for n in positions]]
        return torch.from_numpy(features)

    def view_params(self, view: str, draws: Draws, settings: AugmentSettings) -> Tensor:
        return feature_params(draws, view, settings, self.width)

    @staticmethod
    def augment(view: str, values: Tensor, params: Tensor) -> Tensor:
        return values * params

    @staticmethod
    def for_model(values: Tensor) -> Tensor:
        return values


Inputs = Pixels | CachedFeatures
