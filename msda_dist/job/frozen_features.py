"""A pretrained backbone's features of stored images, through the feature cache, outside any run."""

from dataclasses import dataclass

import numpy as np
import torch

from msda_dist.config.recipe_files import read_recipe
from msda_dist.data.images import Fit
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.store import Store
from msda_dist.engine.feature_cache import fill_feature_cache, inputs_for, precision_of_features
from msda_dist.engine.hardware import choose_workers
from msda_dist.engine.inference import Inference
from msda_dist.engine.world import World
from msda_dist.models.building import build_backbone

_BATCH = 256


@dataclass(frozen=True)
class Extractor:
    backbone: str
    height_width: tuple[int, int]
    fit: Fit
    pretrained: bool | str | None = None

    @classmethod
    def usual(cls, backbone: str | None = None, size: int | None = None) -> "Extractor":
        """By default the DINOv2 that `msda adapt` tries, whose features it may have cached."""
        recipe = read_recipe("pacs-dinov2")
        size = size or int(recipe["data"]["image_size"])
        return cls(backbone or recipe["model"]["backbone"], (size, size), recipe["data"]["fit"])

    def features(self, store: Store, images: Subset, device: torch.device) -> np.ndarray:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # For a backbone that has no pretrained weights.
            backbone = build_backbone(
                self.backbone, self.pretrained, self.height_width, frozen=True
            )
        reader = ShardReader(store, self.height_width, self.fit)
        precision = precision_of_features(backbone, device, torch.float32)
        workers = choose_workers("auto", device, 3 * _BATCH * int(np.prod(self.height_width)))
        inputs = inputs_for(backbone.to(device), reader, precision)
        inference = Inference(inputs, None, World.alone(device), torch.float32, _BATCH, workers)
        fill_feature_cache(inference, [images], backbone, print)
        return inference.over(images, lambda features: {"features": features})["features"]
