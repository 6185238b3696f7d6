"""A linear classifier: fitting it by logistic regression, and calibrating its confidence."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from msda_dist.features.options import ProbeOptions
from msda_dist.progress import waiting

_FEATURE_LENGTH = 10
"""Features are stretched to this length for the fit, where L-BFGS needs fewer iterations."""
_LOG_SCALES = -5.0, 3.0
"""The range in which calibration looks for the logarithm of the factor on the logits."""


class Linear(NamedTuple):
    weight: np.ndarray
    """[classes, width]"""
    bias: np.ndarray

    @classmethod
    def without_bias(cls, weight: np.ndarray) -> "Linear":
        return cls(weight.astype(np.float32), np.zeros(len(weight), np.float32))

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.logits(features), 1)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.logits(features).argmax(1)

    def after_subtracting(self, offset: np.ndarray) -> "Linear":
        """The classifier that subtracts `offset` from its features first."""
        return Linear(self.weight, self.bias - self.weight @ offset)

    def after_scaling(self, scale: float) -> "Linear":
        """The classifier that multiplies its features by `scale` first."""
        return Linear(self.weight * scale, self.bias)

    def times(self, factor: float) -> "Linear":
        return Linear(self.weight * factor, self.bias * factor)

    def plus(self, other: "Linear") -> "Linear":
        return Linear(self.weight + other.weight, self.bias + other.bias)


def fit_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: int,
    options: ProbeOptions,
) -> Linear:
    """Weighted logistic regression. A class without a row is never predicted."""
    weights = weights / weights.sum()
    centre = (weights @ features).astype(np.float32)
    present = np.unique(labels)
    weight = np.zeros((classes, features.shape[1]), np.float32)
    bias = np.where(np.isin(np.arange(classes), present), 0, -30).astype(np.float32)
    if len(present) > 1:
        is_binary = len(present) == 2  # Then scikit-learn fits one row, the difference of two.
        inverse_decay = (2 if is_binary else 1) / (options.weight_decay * _FEATURE_LENGTH**2)
        model = LogisticRegression(C=inverse_decay, max_iter=options.iterations)
        seconds = options.iterations * features.size * max(len(present), 10) / 5e9
        with warnings.catch_warnings(action="ignore"), waiting("Fitting a classifier", seconds):
            model.fit(_FEATURE_LENGTH * (features - centre), labels, weights)
        halves = np.array([-0.5, 0.5]) if is_binary else np.ones(len(present))
        weight[present] = _FEATURE_LENGTH * halves[:, None] * model.coef_
        bias[present] = halves * model.intercept_
    return Linear(weight, bias).after_subtracting(centre)


def fit_logit_scale(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Temperature scaling: the factor on the logits that makes the labels likeliest.

    The labels are smoothed as in Platt scaling, so that the factor is finite without any mistake.
    """
    smoothing = 1 / (len(labels) + 2)

    def loss(log_scale: float) -> float:
        logs = log_softmax(logits * np.exp(log_scale), 1).clip(-30)
        of_labels = logs[np.arange(len(labels)), labels]
        return -float(weights @ ((1 - smoothing) * of_labels + smoothing * logs.mean(1)))

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_SCALES, method="bounded").x))


def logit_scale_for_confidence(logits: np.ndarray, confidence: float) -> float:
    """The factor on the logits that gives this mean confidence, or comes nearest to it."""

    def excess(log_scale: float) -> float:
        return float(softmax(logits * np.exp(log_scale), 1).max(1).mean()) - confidence

    low, high = _LOG_SCALES
    if excess(low) >= 0 or excess(high) <= 0:
        return float(np.exp(low if excess(low) >= 0 else high))
    return float(np.exp(brentq(excess, low, high, xtol=1e-3)))
