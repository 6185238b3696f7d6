"""A linear classifier: fitting it, and making its confidence mean something."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

_DECAY = 1e-4
"""On features of length 1, against a loss whose weights sum to 1."""
_SCALE, _ITERATIONS = 10, 40
"""L-BFGS needs fewer iterations on longer features."""
_LOG_FACTORS = -5.0, 3.0


class Linear(NamedTuple):
    weight: np.ndarray
    """[classes, width]"""
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.logits(features), 1)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.logits(features).argmax(1)

    def after_subtracting(self, offset: np.ndarray) -> "Linear":
        """The classifier that takes `offset` from its features first."""
        return Linear(self.weight, self.bias - self.weight @ offset)

    def times(self, factor: float) -> "Linear":
        return Linear(self.weight * factor, self.bias * factor)

    def plus(self, other: "Linear") -> "Linear":
        return Linear(self.weight + other.weight, self.bias + other.bias)


def fit(features: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int) -> Linear:
    """Logistic regression. A class without a row is never predicted."""
    weights = weights / weights.sum()
    centre = (weights @ features).astype(np.float32)
    present = np.unique(labels)
    weight = np.zeros((classes, features.shape[1]), np.float32)
    bias = np.where(np.isin(np.arange(classes), present), 0, -30).astype(np.float32)
    if len(present) > 1:
        is_binary = len(present) == 2  # Then scikit-learn fits one row, the difference of two.
        model = LogisticRegression(C=(1 + is_binary) / (_DECAY * _SCALE**2), max_iter=_ITERATIONS)
        with warnings.catch_warnings(action="ignore"):
            model.fit(_SCALE * (features - centre), labels, weights)
        halves = np.array([-0.5, 0.5]) if is_binary else np.ones(len(present))
        weight[present] = _SCALE * halves[:, None] * model.coef_
        bias[present] = halves * model.intercept_
    return Linear(weight, bias).after_subtracting(centre)


def balanced(labels: np.ndarray, least: float = 1) -> np.ndarray:
    """Weights that sum to 1, equal for each class. One under `least` rows counts as that many."""
    weights = 1 / np.maximum(np.bincount(labels), least)[labels]
    return weights / weights.sum()


def shares_of(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels, minlength=classes) / len(labels)


def likeliest_factor(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Temperature scaling. Labels are smoothed as Platt's are, in case every one is predicted."""
    doubt = 1 / (len(labels) + 2)

    def loss(log_factor: float) -> float:
        logs = log_softmax(logits * np.exp(log_factor), 1).clip(-30)
        own = logs[np.arange(len(labels)), labels]
        return -float(weights @ ((1 - doubt) * own + doubt * logs.mean(1)))

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_FACTORS, method="bounded").x))


def factor_for(logits: np.ndarray, accuracy: float) -> float:
    """The factor on the logits at which their mean confidence is `accuracy`, or comes nearest."""

    def excess(log_factor: float) -> float:
        return float(softmax(logits * np.exp(log_factor), 1).max(1).mean()) - accuracy

    low, high = _LOG_FACTORS
    if excess(low) >= 0 or excess(high) <= 0:
        return float(np.exp(low if excess(low) >= 0 else high))
    return float(np.exp(brentq(excess, low, high, xtol=1e-3)))
