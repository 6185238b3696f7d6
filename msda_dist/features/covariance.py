"""The covariance of features within a class, as its principal axes and an isotropic rest."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

_AXES = 256
_SHRINKAGE = 0.5
"""This share of the mean variance is added along every axis before whitening."""


class LowRankCovariance(NamedTuple):
    axes: np.ndarray
    """[axes, width]"""
    variances: np.ndarray
    """Along each axis, and last along any other direction."""

    @classmethod
    def fit(cls, residuals: np.ndarray) -> "LowRankCovariance":
        count, width = min(_AXES, *residuals.shape), residuals.shape[1]
        _, singular, axes = randomized_svd(residuals, count, n_iter=2, random_state=0)
        main = singular**2 / len(residuals)
        rest = (np.square(residuals).sum(1).mean() - main.sum()) / max(width - count, 1)
        return cls(axes.astype(np.float32), np.array([*main, max(rest, 0)], np.float32))

    @property
    def gains(self) -> np.ndarray:
        """The factors with which `whitened` whitens. The largest is 1."""
        count, width = self.axes.shape
        mean = (self.variances[:-1].sum() + (width - count) * self.variances[-1]) / width
        shrunk = self.variances + max(_SHRINKAGE * mean, 1e-12)
        return np.sqrt(shrunk.min() / shrunk).astype(np.float32)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        noise = random.standard_normal((count, self.axes.shape[1]), np.float32)
        return whitened(noise, self.axes, np.sqrt(self.variances))


def whitened(rows: Any, axes: Any, gains: Any) -> Any:
    """Stretch arrays or tensors along each axis by its gain, and elsewhere by the last gain."""
    return rows * gains[-1] + ((rows @ axes.T) * (gains[:-1] - gains[-1])) @ axes
