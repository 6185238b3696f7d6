"""How a model's error falls as it abstains on more of its least confident answers."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field
from scipy.stats import beta

from msda_dist.errors import InputError
from msda_dist.settings import Fraction

COVERAGE = "coverage"
"""Its key in `model.json`."""

_PERCENTS, _SHOWN = 100, (0, 5, 10, 20, 30, 50, 70)
_CONFIDENCE = 0.95


class Point(BaseModel):
    threshold: Fraction
    """The model abstains below this confidence."""
    error: Fraction | None
    """Among the labelled images that it answers. None if it answers none of them."""
    worst_error: Fraction
    """The one-sided 95% bound of that."""


class Coverage(BaseModel):
    measured_on: Literal["target", "sources"]
    images: int
    points: list[Point] = Field(min_length=_PERCENTS, max_length=_PERCENTS)
    """Point n abstains on n% of the target's images, or fewer if confidences are tied."""

    @classmethod
    def measure(
        cls,
        measured_on: Literal["target", "sources"],
        of_target: np.ndarray,
        confidences: np.ndarray,
        is_wrong: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> Self:
        """`of_target` are confidences. The other arrays are of held-out labelled images."""
        weights = np.ones(len(groups)) if weights is None else weights
        numbers = np.unique(groups, return_inverse=True)[1]
        quantiles = np.quantile(of_target, np.arange(1, _PERCENTS) / _PERCENTS, method="lower")
        points = [
            _point(threshold, is_wrong, weights * (confidences >= threshold), numbers)
            for threshold in [0.0, *quantiles.clip(0, 1).tolist()]
        ]
        return cls(measured_on=measured_on, images=len(groups), points=points)

    @property
    def evidence(self) -> str:
        if self.measured_on == "target":
            return f"{self.images:,} labelled images of the target"
        return f"{self.images:,} held-out images of the sources"

    def percent_for(self, max_error: float | None, max_review: float | None) -> int:
        """The least share to abstain on for that error, or else the most that may be reviewed."""
        most = _PERCENTS - 1
        if max_review is not None:
            most = min(most, int(_PERCENTS * max_review + 1e-9))
        if max_error is None:
            return most
        bounds = [point.worst_error for point in self.points[: most + 1]]
        if min(bounds) > max_error:
            limit = "" if max_review is None else f" with up to {most}% reviewed"
            raise InputError(
                f"On {self.evidence}, no threshold shows an error under {max_error:.1%}{limit}. "
                f"The least is {np.ceil(1000 * min(bounds)) / 1000:.1%}. Allow that, or give "
                "`msda adapt` more labels of the target."
            )
        return next(percent for percent, bound in enumerate(bounds) if bound <= max_error)

    def table(self, *more: int) -> list[list[str]]:
        """A header, and rows for some percents of abstention."""
        rows = [["abstains below", "answers", "accuracy of those", "at least"]]
        for percent in sorted({*_SHOWN, *more}):
            point = self.points[percent]
            accuracy = "–" if point.error is None else f"{1 - point.error:.1%}"
            worst = f"{1 - point.worst_error:.1%}"
            rows.append([f"{point.threshold:.4f}", f"{100 - percent}%", accuracy, worst])
        return rows


def _point(
    threshold: float, is_wrong: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> Point:
    """Clopper and Pearson's bound, for as many independent images as would be as informative."""
    if not weights.any():
        return Point(threshold=threshold, error=None, worst_error=1)
    shares = weights / weights.sum()
    error, size = min(1.0, float(shares @ is_wrong)), 1 / np.square(shares).sum()
    if 0 < error < 1:
        variance = np.square(np.bincount(groups, shares * (is_wrong - error))).sum()
        size = min(size, error * (1 - error) / max(variance, 1e-12))
    else:  # Nothing shows how alike a group's images are, so each group counts once.
        size = 1 / np.square(np.bincount(groups, shares)).sum()
    worst = 1 if error > 1 - 1e-9 else beta.ppf(_CONFIDENCE, error * size + 1, (1 - error) * size)
    return Point(threshold=threshold, error=error, worst_error=float(worst))
