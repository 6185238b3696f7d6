"""Scores of predictions against labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from msda_dist.data.loading.splits import UNSEEN_CLASS
from msda_dist.data.manifest import NO_LABEL

CALIBRATION_BINS = 15
MAX_CLASSES_IN_A_MATRIX = 500


def accuracy(rows: dict[str, np.ndarray]) -> float | None:
    """An image of a class that the model lacks is an error; one without a label is not scored."""
    correct = (rows["labels"] == rows["predictions"])[rows["labels"] != NO_LABEL]
    return float(correct.mean()) if len(correct) else None


class Confusion:
    """A sparse confusion matrix, true class by predicted class, of the images of these classes."""

    def __init__(self, rows: dict[str, np.ndarray], classes: int) -> None:
        known = ~np.isin(rows["labels"], (NO_LABEL, UNSEEN_CLASS))
        cells = rows["labels"][known], rows["predictions"][known]
        self.matrix = csr_array((np.ones(known.sum(), np.int64), cells), shape=(classes, classes))
        self.counts: np.ndarray = self.matrix.sum(1)
        self.recalls: np.ndarray = self.matrix.diagonal() / np.maximum(self.counts, 1)

    def mean_class_accuracy(self) -> float | None:
        return float(self.recalls[self.counts > 0].mean()) if self.counts.any() else None

    def predicted_as(self, label: int, names: Sequence[str]) -> dict[str, int]:
        """How many images of a class got each answer, the commonest answer first."""
        row = slice(*self.matrix.indptr[label : label + 2])
        answers, counts = self.matrix.indices[row], self.matrix.data[row]
        return {names[answers[n]]: int(counts[n]) for n in np.argsort(-counts, kind="stable")}


def calibration_error(confidences: np.ndarray, correct: np.ndarray) -> float:
    bins = (np.ceil(confidences * CALIBRATION_BINS).astype(int) - 1).clip(0, CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - correct)).sum() / len(correct))


def all_scores(
    labels: np.ndarray, top5: np.ndarray, confidences: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """Score images that all have a label. `top5` has their likeliest classes, in order.

    `classes` may end with some that the model lacks.
    """
    rows = {"labels": labels, "predictions": top5[:, 0]}
    confusion = Confusion(rows, len(classes))
    matrix, by_class = confusion.matrix, {}
    totals = np.stack([matrix.diagonal(), confusion.counts, matrix.sum(0)], 1).tolist()
    for label, (correct, count, predicted) in enumerate(totals):
        by_class[classes[label]] = {
            "count": count,
            "accuracy": correct / count if count else None,
            "precision": correct / predicted if predicted else None,
            "f1": 2 * correct / (count + predicted) if count + predicted else None,
            "predicted_as": confusion.predicted_as(label, classes),
        }
    f1_scores = [scores["f1"] for scores in by_class.values() if scores["f1"] is not None]
    return {
        "labelled": len(labels),
        "accuracy": accuracy(rows),
        "mean_class_accuracy": confusion.mean_class_accuracy(),
        "macro_f1": float(np.mean(f1_scores)),
        "top5_accuracy": float((top5 == labels[:, None]).any(1).mean()),
        "calibration_error": calibration_error(confidences.astype(float), top5[:, 0] == labels),
        "classes": by_class,
        "confusion": matrix.toarray().tolist() if len(classes) <= MAX_CLASSES_IN_A_MATRIX else None,
    }
