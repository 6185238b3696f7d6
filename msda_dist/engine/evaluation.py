"""Scoring a model, in full precision, on the target and on the sources' hold-outs."""

from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.manifest import NO_LABEL
from msda_dist.data.parts import Part
from msda_dist.data.plan import Plan
from msda_dist.engine.inference import Inference, Stored, predicting
from msda_dist.methods.base import Method


def evaluate(method: Method, plan: Plan, inference: Inference) -> dict[str, Any]:
    """The `target` and `validation` entries of a result."""

    def predict(stored: Stored, images: Tensor) -> np.ndarray:
        predictions = method.classify(method.backbone(images)).argmax(1)
        return np.stack([stored.labels.numpy(), predictions.cpu().numpy()])

    def labels_and_predictions(part: Part) -> np.ndarray:
        return np.concatenate(inference.over(part, predict), 1)

    with predicting(method, inference.world, full_precision=True):
        target = labels_and_predictions(plan.test)
        held_out = {part.domain: labels_and_predictions(part) for part in plan.validation}
    pooled = np.concatenate([np.empty((2, 0)), *held_out.values()], 1)
    by_class = {
        name: _score(target[:, target[0] == label])
        for label, name in enumerate(plan.classes)
        if label in target[0]
    }
    mean = fmean(score["accuracy"] for score in by_class.values()) if by_class else None
    return {
        "target": {
            "domain": plan.test.domain,
            **_score(target),
            "labelled": int((target[0] != NO_LABEL).sum()),
            "mean_class_accuracy": mean,
            "classes": by_class,
        },
        "validation": _score(pooled) | {"domains": {n: _score(p) for n, p in held_out.items()}},
    }


def _score(pairs: np.ndarray) -> dict[str, Any]:
    """An image of a class that the model lacks is an error; one without a label is not scored."""
    labels, predictions = pairs
    right = (labels == predictions)[labels != NO_LABEL]
    return {"accuracy": float(right.mean()) if len(right) else None, "count": len(labels)}
