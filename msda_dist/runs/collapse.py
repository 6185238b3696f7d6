"""Detecting that training has collapsed, without target labels."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

_MIN_IMAGES = 16
_MIN_RELATIVE_SPREAD = 0.02
_MIN_FRACTION_OF_CLASSES = 0.2
_MIN_MINORITY_IMAGES = 8
"""If fewer images are expected outside the commonest class, a sample may well have none."""


def collapse_warnings(
    features: np.ndarray, predictions: np.ndarray, class_prior: Sequence[float]
) -> dict[str, str]:
    """Warnings by name, from the target's features [rows, width] and predicted classes [rows]."""
    if len(features) < _MIN_IMAGES:
        return {}
    warnings = {}
    features = features.astype(np.float32)
    spread = np.linalg.norm(features - features.mean(0))
    if spread <= _MIN_RELATIVE_SPREAD * np.linalg.norm(features):
        warnings["features"] = (
            "The target's features have collapsed to nearly one point. Lower optim.lr, or the "
            "weight of the adaptation loss."
        )
    if has_collapsed(predictions, class_prior):
        warnings["predictions"] = (
            f"Predictions on the target have collapsed to about "
            f"{effective_classes(np.bincount(predictions)):.1f} of {len(class_prior)} classes. "
            "Unless it really has so few, lower optim.lr or the weight of the adaptation loss."
        )
    return warnings


def has_collapsed(predictions: np.ndarray, expected: Sequence[float] | np.ndarray) -> bool:
    """Whether `predictions` use far fewer classes than the `expected` class proportions do."""
    if (1 - max(expected)) * len(predictions) < _MIN_MINORITY_IMAGES:
        return False
    wanted = min(effective_classes(np.asarray(expected)), len(predictions) / 2)
    return effective_classes(np.bincount(predictions)) - 1 < _MIN_FRACTION_OF_CLASSES * (wanted - 1)


def effective_classes(counts: np.ndarray) -> float:
    """The number of equally common classes that would have the same entropy."""
    return float(np.exp(entr(counts / counts.sum()).sum()))
