"""What the model makes of a fixed, bounded sample of each domain, at a few points of a run."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.engine.evaluation import predicted
from msda_dist.engine.inference import predicting
from msda_dist.engine.model_state import ModelState
from msda_dist.methods.base import Method
from msda_dist.runs import snapshots
from msda_dist.runs.accuracy import accuracy
from msda_dist.runs.collapse import collapse_warnings
from msda_dist.runs.scores import label_free_scores, softmax
from msda_dist.runs.settings import RunSettings
from msda_dist.runs.snapshots import THUMBNAILS, Arrays, Snapshot

_THUMBNAIL_HEIGHT = 48
_SOURCES_IN_FULL = 8
"""More sources than this share the sample of so many."""
_MAX_SNAPSHOTS = 4
_IMAGES_TRAINED_FOR_ONE_IN_A_SNAPSHOT = 16
"""Training on an image costs about three forward passes, so snapshots take about 2% of a run."""


def snapshot_steps(count: int, steps: int) -> set[int]:
    return {-(-steps * number // count) for number in range(1, count + 1)}


def snapshot_count(settings: RunSettings, steps: int, images_a_step: int, splits: Splits) -> int:
    """What `run.snapshots` comes to. The last is free, since it shares the final pass."""
    if settings.snapshots != "auto":
        return settings.snapshots
    domains, held_out = snapshot_samples(splits, settings.snapshot_images)
    cost = sum(map(len, domains)) + len(held_out)
    affordable = steps * images_a_step // (_IMAGES_TRAINED_FOR_ONE_IN_A_SNAPSHOT * cost)
    return min(_MAX_SNAPSHOTS, 1 + affordable)


def snapshot_samples(splits: Splits, images: int) -> tuple[list[Subset], Subset]:
    """The first images of each domain's shuffled shards, the target last; and of the hold-outs."""
    of_a_source = min(images, -(-images * _SOURCES_IN_FULL // max(1, len(splits.labelled))))
    of_a_hold_out = -(-images // max(1, len(splits.validation)))
    sources = [subset.between(0, of_a_source) for subset in splits.labelled]
    held_out = joined(subset.between(0, of_a_hold_out) for subset in splits.validation)
    return [*sources, splits.sample_of(splits.test, images)], held_out


class Snapshots:
    def __init__(self, folder: Path, splits: Splits, settings: RunSettings) -> None:
        domains, self._held_out = snapshot_samples(splits, settings.snapshot_images)
        self._folder, self._all_scores = folder, settings.all_scores
        self._all_scores |= settings.keep_best in ("bnm", "class_ami")
        self._sample, self._sources, self._target = joined(domains), domains[:-1], domains[-1]
        self._domains = np.repeat(np.arange(len(domains)), list(map(len, domains)))
        self._names = [subset.domain for subset in domains], list(splits.classes)

    @property
    def images(self) -> Subset:
        """All that a snapshot passes through the model."""
        return joined([self._sample, self._held_out])

    def take(self, model: ModelState, step: int) -> tuple[dict[str, float], dict[str, str]]:
        """Write the snapshot. Returns what to log of it, and any warnings of a collapse."""
        inference, world = model.cache.inference, model.cache.inference.world
        outputs = model.outputs(self._sample)
        ids, labels, _, _ = model.cache.index(self._sample)
        rows = {"ids": ids, "labels": labels, "domains": self._domains}
        rows["probabilities"] = softmax(outputs.logits)
        rows["features"] = _as_stored(outputs.features)
        # One image shows whether the method has any scores, and spares a pass if it has none.
        is_method = isinstance(model.network, Method)  # A distilled network is none.
        if is_method and len(_methods_scores(model, self._sample.between(0, 1))) > 1:
            rows |= _methods_scores(model, self._sample)
        if world.on_rank_zero(lambda: not (self._folder / THUMBNAILS).exists()):
            rows["thumbnails"] = inference.of_pixels().over(self._sample, _thumbnails)["thumbnails"]
        snapshot = Snapshot(step, *self._names, rows)
        world.on_rank_zero(lambda: snapshots.write(self._folder, snapshot))

        probabilities, features = snapshot.target("probabilities"), snapshot.target("features")
        logged, predictions = {}, probabilities.argmax(1)
        on_sample = accuracy({"labels": snapshot.target("labels"), "predictions": predictions})
        if on_sample is not None:
            logged["target/sample_accuracy"] = on_sample
        logged |= self._scores(model, probabilities, features)
        return logged, collapse_warnings(features, predictions, model.cache.splits.class_shares)

    def scores(self, model: ModelState) -> dict[str, float]:
        """The label-free scores that a snapshot would log, without the pass over the sources."""
        outputs = model.outputs(self._target)
        return self._scores(model, softmax(outputs.logits), _as_stored(outputs.features))

    def collapse(self, model: ModelState) -> tuple[str | None, bool]:
        """Any warning of a collapse on the target, and whether the sources show one too."""

        def warnings(subset: Subset) -> list[str]:
            found, prior = model.outputs(subset), model.cache.splits.class_shares
            return list(collapse_warnings(found.features, found.predictions, prior).values())

        if not (on_target := warnings(self._target)):
            return None, False
        return on_target[0], bool(self._sources and warnings(joined(self._sources)))

    def _scores(
        self, model: ModelState, probabilities: np.ndarray, features: np.ndarray
    ) -> dict[str, float]:
        validation = accuracy(predicted(model, self._held_out)) if len(self._held_out) else None
        scores = model.cache.inference.world.on_rank_zero(
            lambda: label_free_scores(probabilities, features, validation, self._all_scores)
        )
        return {f"score/{name}": value for name, value in scores.items()}


def _as_stored(features: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # A diverged model's features may not fit.
        return features.astype(np.float16)


def _methods_scores(model: ModelState, subset: Subset) -> Arrays:
    """The images' `ids`, and whatever the method's `scores` gives."""
    method, inference = model.network, model.cache.inference

    def scores(images: Tensor) -> dict[str, Tensor]:
        return {f"scores/{name}": rows.float() for name, rows in method.scores(images).items()}

    with predicting(method, inference.world, full_precision=False):
        return inference.without_labels().over(subset, scores)


def thumbnail_size(height: int, width: int) -> tuple[int, int]:
    shown = min(height, _THUMBNAIL_HEIGHT)
    return shown, max(1, width * shown // height)


def _thumbnails(images: Tensor) -> dict[str, Tensor]:
    size = thumbnail_size(*images.shape[2:])
    if size != images.shape[2:]:
        images = F.adaptive_avg_pool2d(images, size)
    return {"thumbnails": (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1)}
