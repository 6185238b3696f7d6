"""Scores of predictions against labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.loading.splits import UNSEEN_CLASS
from msda_dist.data.manifest import NO_LABEL

CALIBRATION_BINS = 15
MOST_CLASSES_IN_A_MATRIX = 500


def ranked(logits: Tensor) -> dict[str, Tensor]:
    """All that the scores need of a batch, in a few numbers a row however many the classes."""
    top5 = logits.argsort(dim=1, descending=True, stable=True)[:, :5]
    return {"predictions": top5[:, 0], "top5": top5, "confidences": logits.softmax(1).amax(1)}


def accuracy(rows: dict[str, np.ndarray]) -> float | None:
    """An image of a class that the model lacks is an error; one without a label is not scored."""
    right = (rows["labels"] == rows["predictions"])[rows["labels"] != NO_LABEL]
    return float(right.mean()) if len(right) else None


class Confusion:
    """Counts by true class and predicted class. Only the images of these `classes` count.

    Only the pairs that occur are kept, so all but `matrix` grows with the images and the classes.
    """

    def __init__(self, rows: dict[str, np.ndarray], classes: int) -> None:
        known = ~np.isin(rows["labels"], (NO_LABEL, UNSEEN_CLASS))
        labels, guesses = (rows[key][known].astype(np.int64) for key in ("labels", "predictions"))
        self.counts = np.bincount(labels, minlength=classes)
        self._predicted = np.bincount(guesses, minlength=classes)
        self._right = np.bincount(labels[labels == guesses], minlength=classes)
        self.recalls = self._right / np.maximum(self.counts, 1)
        pairs, self._pair_counts = np.unique(labels * classes + guesses, return_counts=True)
        self._pair_labels, self._pair_guesses = np.divmod(pairs, classes)

    @cached_property
    def matrix(self) -> np.ndarray:
        matrix = np.zeros((len(self.counts),) * 2, np.int64)
        matrix[self._pair_labels, self._pair_guesses] = self._pair_counts
        return matrix

    def mean_class_accuracy(self) -> float | None:
        return float(self.recalls[self.counts > 0].mean()) if self.counts.any() else None

    def predicted_as(self, label: int, names: Sequence[str]) -> dict[str, int]:
        """How many images of a class got each answer, the commonest answer first."""
        row = slice(*np.searchsorted(self._pair_labels, [label, label + 1]))
        guesses, counts = self._pair_guesses[row], self._pair_counts[row]
        return {names[guesses[n]]: int(counts[n]) for n in np.argsort(-counts, kind="stable")}

    def of_class(self, label: int) -> dict[str, Any]:
        right, true, predicted = (
            int(n[label]) for n in (self._right, self.counts, self._predicted)
        )
        return {
            "count": true,
            "accuracy": float(self.recalls[label]) if true else None,
            "precision": right / predicted if predicted else None,
            "f1": 2 * right / (true + predicted) if true + predicted else None,
        }


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    bins = (np.ceil(confidences * CALIBRATION_BINS).astype(int) - 1).clip(0, CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))


def all_scores(rows: dict[str, np.ndarray], classes: list[str]) -> dict[str, Any]:
    """Score `ranked` rows that all have a label. `classes` may go on past the model's outputs."""
    labels, confidences = rows["labels"], rows["confidences"].astype(float)
    confusion = Confusion(rows, len(classes))
    by_class: dict[str, dict[str, Any]] = {
        name: confusion.of_class(label) | {"predicted_as": confusion.predicted_as(label, classes)}
        for label, name in enumerate(classes)
    }
    has_matrix = len(classes) <= MOST_CLASSES_IN_A_MATRIX
    return {
        "labelled": len(labels),
        "accuracy": accuracy(rows),
        "mean_class_accuracy": confusion.mean_class_accuracy(),
        "macro_f1": float(np.mean([c["f1"] for c in by_class.values() if c["f1"] is not None])),
        "top5_accuracy": float((rows["top5"] == labels[:, None]).any(1).mean()),
        "calibration_error": calibration_error(confidences, rows["predictions"] == labels),
        "classes": by_class,
        "confusion": confusion.matrix.tolist() if has_matrix else None,
    }
