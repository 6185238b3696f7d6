"""What the model makes of a fixed, bounded sample of each domain, at a few points of a run."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.data.loading.splits import Splits
from msda_dist.engine.inference import Inference, concatenated, predicting
from msda_dist.methods.base import Method
from msda_dist.runs import snapshots
from msda_dist.runs.accuracy import accuracy
from msda_dist.runs.scores import label_free_scores
from msda_dist.runs.snapshots import THUMBNAILS, Arrays, Snapshot

_THUMBNAIL_HEIGHT = 48


def snapshot_steps(count: int, steps: int) -> set[int]:
    return {-(-steps * number // count) for number in range(1, count + 1)}


class Snapshots:
    """The target is the last domain. Its sample is the first images of its shuffled shards."""

    def __init__(self, folder: Path, splits: Splits, images: int, inference: Inference) -> None:
        self._folder, self._inference = folder, inference
        self._subsets = [subset.between(0, images) for subset in splits.labelled]
        self._subsets.append(splits.sample_of(splits.test, images))
        self._held_out = [subset.between(0, images) for subset in splits.validation]
        self._names = [subset.domain for subset in self._subsets], list(splits.classes)

    def take(self, method: Method, step: int) -> tuple[Arrays, dict[str, float]]:
        """Write the snapshot. Returns the target's rows, and what to log of them."""
        world = self._inference.world

        def describe(images: Tensor) -> dict[str, Tensor]:
            logits, features = method.predict(images)
            scores = {f"scores/{name}": own.float() for name, own in method.scores(images).items()}
            return {
                "probabilities": logits.softmax(1).float(),
                "features": features.half(),
            } | scores

        def predictions(images: Tensor) -> dict[str, Tensor]:
            return {"predictions": method.predict(images)[0].argmax(1)}

        with predicting(method, world, full_precision=False):
            domains = [self._inference.over(subset, describe) for subset in self._subsets]
            held_out = [self._inference.over(subset, predictions) for subset in self._held_out]
        for number, rows in enumerate(domains):
            rows["domains"] = np.full(len(rows["ids"]), number)
        if world.on_rank_zero(lambda: not (self._folder / THUMBNAILS).exists()):
            for subset, rows in zip(self._subsets, domains, strict=True):
                rows |= self._inference.of_pixels().over(subset, _thumbnails)
        snapshot, target = Snapshot(step, *self._names, concatenated(domains)), domains[-1]
        world.on_rank_zero(lambda: snapshots.write(self._folder, snapshot))
        validation = accuracy(concatenated(held_out)) if held_out else None
        scores = world.on_rank_zero(
            lambda: label_free_scores(target["probabilities"], target["features"], validation)
        )
        logged = {f"score/{name}": value for name, value in scores.items()}
        on_sample = accuracy(target | {"predictions": target["probabilities"].argmax(1)})
        return target, ({} if on_sample is None else {"target/sample_accuracy": on_sample}) | logged


def _thumbnails(images: Tensor) -> dict[str, Tensor]:
    height, width = images.shape[2:]
    if height > _THUMBNAIL_HEIGHT:
        size = _THUMBNAIL_HEIGHT, max(1, width * _THUMBNAIL_HEIGHT // height)
        images = F.adaptive_avg_pool2d(images, size)
    return {"thumbnails": (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1)}
