"""Scores of predictions against labels."""

from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.loading.splits import UNSEEN_CLASS
from msda_dist.data.manifest import NO_LABEL

CALIBRATION_BINS = 15


def ranked(logits: Tensor) -> dict[str, Tensor]:
    """All that the scores need of a batch, in a few numbers a row however many the classes."""
    top5 = logits.argsort(dim=1, descending=True, stable=True)[:, :5]
    return {"predictions": top5[:, 0], "top5": top5, "confidences": logits.softmax(1).amax(1)}


def accuracy(rows: dict[str, np.ndarray]) -> float | None:
    """An image of a class that the model lacks is an error; one without a label is not scored."""
    right = (rows["labels"] == rows["predictions"])[rows["labels"] != NO_LABEL]
    return float(right.mean()) if len(right) else None


class Confusion:
    """Counts by true class and predicted class. Only the images of these `classes` count."""

    def __init__(self, rows: dict[str, np.ndarray], classes: int) -> None:
        known = ~np.isin(rows["labels"], (NO_LABEL, UNSEEN_CLASS))
        self.matrix = np.zeros((classes, classes), np.int64)
        np.add.at(self.matrix, (rows["labels"][known], rows["predictions"][known]), 1)
        self.counts, self._predicted = self.matrix.sum(1), self.matrix.sum(0)
        self.recalls = self.matrix.diagonal() / np.maximum(self.counts, 1)

    def mean_class_accuracy(self) -> float | None:
        return float(self.recalls[self.counts > 0].mean()) if self.counts.any() else None

    def of_class(self, label: int) -> dict[str, Any]:
        right, true = self.matrix[label, label], self.counts[label]
        predicted = self._predicted[label]
        return {
            "count": int(true),
            "accuracy": float(self.recalls[label]) if true else None,
            "precision": float(right / predicted) if predicted else None,
            "f1": float(2 * right / (true + predicted)) if true + predicted else None,
        }


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    bins = (np.ceil(confidences * CALIBRATION_BINS).astype(int) - 1).clip(0, CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))


def all_scores(rows: dict[str, np.ndarray], classes: list[str]) -> dict[str, Any]:
    """Score `ranked` rows that all have a label. `classes` may go on past the model's outputs."""
    labels, confidences = rows["labels"], rows["confidences"].astype(float)
    confusion = Confusion(rows, len(classes))
    by_class = {name: confusion.of_class(label) for label, name in enumerate(classes)}
    return {
        "labelled": len(labels),
        "accuracy": accuracy(rows),
        "mean_class_accuracy": confusion.mean_class_accuracy(),
        "macro_f1": float(np.mean([c["f1"] for c in by_class.values() if c["f1"] is not None])),
        "top5_accuracy": float((rows["top5"] == labels[:, None]).any(1).mean()),
        "calibration_error": calibration_error(confidences, rows["predictions"] == labels),
        "classes": by_class,
        "confusion": confusion.matrix.tolist(),
    }
