"""Scoring a model, in full precision, on the target and on the sources' hold-outs."""

from collections import Counter
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.inference import Inference, Stored, concatenated, predicting
from msda_dist.methods.base import Method
from msda_dist.runs.scores import label_free_scores
from msda_dist.runs.snapshots import Arrays

SCORED_IMAGES = 4096
"""The label-free scores read this many of the target's images at most."""


def evaluate(method: Method, splits: Splits, inference: Inference) -> dict[str, Any]:
    """The `target`, `validation` and `scores` entries of a result."""

    def describe(stored: Stored, images: Tensor) -> Arrays:
        logits, features = method.predict(images)
        return {
            "pairs": np.stack([stored.labels.numpy(), logits.argmax(1).cpu().numpy()], 1),
            "probabilities": logits.softmax(1).cpu().numpy(),
            "features": features.float().cpu().numpy(),
        }

    def labels_and_predictions(subset: Subset) -> np.ndarray:
        pairs = inference.over(subset, lambda *batch: describe(*batch)["pairs"])
        return np.concatenate([np.empty((0, 2), int), *pairs]).T

    with predicting(method, inference.world, full_precision=True):
        first = concatenated(inference.over(splits.test.between(0, SCORED_IMAGES), describe))
        rest = labels_and_predictions(splits.test.between(SCORED_IMAGES, len(splits.test)))
        held_out = {subset.domain: labels_and_predictions(subset) for subset in splits.validation}
    target = np.concatenate([first["pairs"].T, rest], 1)
    validation = _score(np.concatenate([np.empty((2, 0)), *held_out.values()], 1))
    by_class: dict[str, Any] = {
        name: _score(own := target[:, target[0] == label])
        | {"predicted_as": {splits.classes[n]: k for n, k in Counter(own[1]).most_common()}}
        for label, name in enumerate(splits.classes)
        if label in target[0]
    }
    mean = fmean(score["accuracy"] for score in by_class.values()) if by_class else None
    return {
        "target": {
            "domain": splits.test.domain,
            **_score(target),
            "labelled": int((target[0] != NO_LABEL).sum()),
            "mean_class_accuracy": mean,
            "classes": by_class,
        },
        "validation": validation | {"domains": {n: _score(p) for n, p in held_out.items()}},
        "scores": inference.world.on_rank_zero(
            lambda: label_free_scores(
                first["probabilities"], first["features"], validation["accuracy"]
            )
        ),
    }


def _score(pairs: np.ndarray) -> dict[str, Any]:
    """An image of a class that the model lacks is an error; one without a label is not scored."""
    labels, predictions = pairs
    right = (labels == predictions)[labels != NO_LABEL]
    return {"accuracy": float(right.mean()) if len(right) else None, "count": len(labels)}
