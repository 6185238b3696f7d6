"""What the model makes of a fixed, bounded sample of each domain, at a few points of a run."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.data.loading.splits import Splits
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.inference import Inference, Stored, concatenated, predicting
from msda_dist.methods.base import Method
from msda_dist.runs import snapshots
from msda_dist.runs.scores import label_free_scores
from msda_dist.runs.snapshots import THUMBNAILS, Arrays, Snapshot

_THUMBNAIL_HEIGHT = 48


def snapshot_steps(count: int, steps: int) -> set[int]:
    return {-(-steps * number // count) for number in range(1, count + 1)}


class Snapshots:
    """The target is the last domain. Its sample is the first images of its shuffled shards."""

    def __init__(self, folder: Path, splits: Splits, images: int, inference: Inference) -> None:
        self._folder, self._inference = folder, inference
        self._subsets = [subset.between(0, images) for subset in (*splits.labelled, splits.test)]
        self._held_out = [subset.between(0, images) for subset in splits.validation]
        self._names = [subset.domain for subset in self._subsets], list(splits.classes)

    def take(self, method: Method, step: int) -> tuple[Arrays, dict[str, float]]:
        """Write the snapshot. Returns the target's rows, and what to log of them."""
        world = self._inference.world

        def describe(stored: Stored, images: Tensor) -> Arrays:
            logits, features = method.predict(images)
            rows = {
                "ids": stored.ids,
                "labels": stored.labels,
                "probabilities": logits.softmax(1).float(),
                "features": features.half(),
                **{
                    f"scores/{name}": score.float() for name, score in method.scores(images).items()
                },
            }
            return {name: values.cpu().numpy() for name, values in rows.items()}

        def is_right(stored: Stored, images: Tensor) -> np.ndarray:
            predictions = method.predict(images)[0].argmax(1)
            return (predictions.cpu() == stored.labels).numpy()

        with predicting(method, world, full_precision=False):
            domains = [
                concatenated(self._inference.over(subset, describe)) for subset in self._subsets
            ]
            right = [b for subset in self._held_out for b in self._inference.over(subset, is_right)]
        for number, rows in enumerate(domains):
            rows["domains"] = np.full(len(rows["ids"]), number)
        if world.on_rank_zero(lambda: not (self._folder / THUMBNAILS).exists()):
            for subset, rows in zip(self._subsets, domains, strict=True):
                batches = self._inference.of_pixels().over(subset, lambda _, x: _thumbnails(x))
                rows["thumbnails"] = np.concatenate(batches)
        snapshot, target = Snapshot(step, *self._names, concatenated(domains)), domains[-1]
        world.on_rank_zero(lambda: snapshots.write(self._folder, snapshot))
        validation = float(np.concatenate(right).mean()) if right else None
        scores = world.on_rank_zero(
            lambda: label_free_scores(target["probabilities"], target["features"], validation)
        )
        return target, _sample_accuracy(target) | {f"score/{n}": v for n, v in scores.items()}


def _sample_accuracy(rows: Arrays) -> dict[str, float]:
    right = (rows["probabilities"].argmax(1) == rows["labels"])[rows["labels"] != NO_LABEL]
    return {"target/sample_accuracy": float(right.mean())} if len(right) else {}


def _thumbnails(images: Tensor) -> np.ndarray:
    height, width = images.shape[2:]
    if height > _THUMBNAIL_HEIGHT:
        size = _THUMBNAIL_HEIGHT, max(1, width * _THUMBNAIL_HEIGHT // height)
        images = F.adaptive_avg_pool2d(images, size)
    return (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1).cpu().numpy()
