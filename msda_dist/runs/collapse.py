"""Detecting that training has collapsed, without target labels."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

_LEAST_IMAGES = 16
_LEAST_SPREAD = 0.02
_LEAST_VARIETY = 0.2
_LEAST_OF_OTHER_CLASSES = 8
"""If fewer images are expected outside the commonest class, a sample may well have none."""


def collapse_warnings(
    features: np.ndarray, predictions: np.ndarray, class_shares: Sequence[float]
) -> dict[str, str]:
    """Warnings by name, from the target's features [rows, width] and predicted classes [rows]."""
    if len(features) < _LEAST_IMAGES:
        return {}
    warnings = {}
    features = features.astype(np.float32)
    if np.linalg.norm(features - features.mean(0)) <= _LEAST_SPREAD * np.linalg.norm(features):
        warnings["features"] = (
            "The target's features have collapsed to nearly one point. Lower optim.lr, or the "
            "weight of the adaptation loss."
        )
    if has_collapsed(predictions, class_shares):
        warnings["predictions"] = (
            f"Predictions on the target have collapsed to about "
            f"{classes_in_use(np.bincount(predictions)):.1f} of {len(class_shares)} classes. "
            "Unless it really has so few, lower optim.lr or the weight of the adaptation loss."
        )
    return warnings


def has_collapsed(predictions: np.ndarray, expected: Sequence[float] | np.ndarray) -> bool:
    """Whether they use far fewer classes than the `expected` shares do, however unequal those."""
    if (1 - max(expected)) * len(predictions) < _LEAST_OF_OTHER_CLASSES:
        return False
    wanted = min(classes_in_use(np.asarray(expected)), len(predictions) / 2)
    return classes_in_use(np.bincount(predictions)) - 1 < _LEAST_VARIETY * (wanted - 1)


def classes_in_use(counts: np.ndarray) -> float:
    """The number of equally common classes that would have the same entropy."""
    return float(np.exp(entr(counts / counts.sum()).sum()))
