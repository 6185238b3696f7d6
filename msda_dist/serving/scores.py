"""Scores of a classifier, gathered a batch at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

CALIBRATION_BINS = 15


class Scores:
    """Labels past the model's outputs are classes that it lacks. Their images count as errors."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._confusion = np.zeros((len(classes), len(classes)), np.int64)
        self._in_top_5 = 0
        self._overconfidence = np.zeros(CALIBRATION_BINS)

    def add(self, labels: np.ndarray, probabilities: np.ndarray) -> None:
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :5]
        confidence = probabilities.max(1).astype(float)
        bins = (np.ceil(confidence * CALIBRATION_BINS).astype(int) - 1).clip(
            0, CALIBRATION_BINS - 1
        )
        np.add.at(self._confusion, (labels, ranked[:, 0]), 1)
        np.add.at(self._overconfidence, bins, confidence - (ranked[:, 0] == labels))
        self._in_top_5 += int((ranked == labels[:, None]).sum())

    def summary(self) -> dict[str, Any]:
        confusion = self._confusion
        right, true, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
        count, seen = int(true.sum()), true + predicted > 0
        f1 = 2 * right / np.maximum(true + predicted, 1)
        return {
            "labelled": count,
            "accuracy": float(right.sum() / count),
            "mean_class_accuracy": float((right[true > 0] / true[true > 0]).mean()),
            "macro_f1": float(f1[seen].mean()),
            "top5_accuracy": self._in_top_5 / count,
            "calibration_error": float(np.abs(self._overconfidence).sum() / count),
            "classes": {
                name: {
                    "count": int(true[n]),
                    "accuracy": float(right[n] / true[n]) if true[n] else None,
                    "precision": float(right[n] / predicted[n]) if predicted[n] else None,
                    "f1": float(f1[n]) if seen[n] else None,
                }
                for n, name in enumerate(self._classes)
            },
            "confusion": confusion.tolist(),
        }
