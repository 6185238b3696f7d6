"""Class prototypes, and an image's largest cosine with one, on centred and whitened features."""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from msda_dist.features.covariance import whitened
from msda_dist.features.grouping import sums_by
from msda_dist.features.sources import SourceFeatures

_PSEUDO_COUNT = 5
"""With this many target images of a class, their mean gets half of its full weight."""
_OUTLIER_SHARE_OF_QUARTILE = 1 / 3
_ROWS_AT_ONCE = 4096


class Prototypes(NamedTuple):
    centre: np.ndarray
    axes: np.ndarray
    gains: np.ndarray
    classes: np.ndarray
    """[classes, width], each of length 1."""

    @classmethod
    def of_sources(cls, sources: SourceFeatures) -> "Prototypes":
        means, axes, gains = sources.class_means, sources.covariance.axes, sources.covariance.gains
        centre = means.mean(0)
        return cls(centre, axes, gains, normalize(whitened(means - centre, axes, gains)))

    @classmethod
    def fit(cls, sources: SourceFeatures, target: np.ndarray) -> "Prototypes":
        """Each lies halfway between the sources' class mean and that of near target images."""
        of_sources = cls.of_sources(sources)
        centre = of_sources.centre + target.mean(0) - sources.class_prior @ sources.class_means
        first = of_sources._replace(centre=centre.astype(np.float32))
        directions = first.directions(target)
        nearest, cosines = first.nearest(directions)
        is_near = cosines > np.median(cosines)
        counts = np.bincount(nearest[is_near], minlength=sources.classes).astype(np.float32)
        sums = sums_by(nearest[is_near], directions[is_near], sources.classes)
        shrunk_means = sums / (counts[:, None] + _PSEUDO_COUNT)
        return first._replace(classes=normalize(first.classes + shrunk_means))

    def directions(self, features: np.ndarray) -> np.ndarray:
        return normalize(whitened(features - self.centre, self.axes, self.gains))

    def max_cosine(self, features: np.ndarray) -> np.ndarray:
        return self.nearest(self.directions(features))[1]

    def nearest(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest class, and its cosine with that."""
        classes, cosines = [], []
        for start in range(0, len(directions), _ROWS_AT_ONCE):
            with_all = directions[start : start + _ROWS_AT_ONCE] @ self.classes.T
            classes.append(with_all.argmax(1))
            cosines.append(with_all.max(1))
        return np.concatenate(classes), np.concatenate(cosines)


def is_inlier(max_cosines: np.ndarray) -> np.ndarray:
    """An outlier has under a third of the upper quartile of its domain's cosines."""
    return max_cosines >= _OUTLIER_SHARE_OF_QUARTILE * np.quantile(max_cosines, 0.75)
