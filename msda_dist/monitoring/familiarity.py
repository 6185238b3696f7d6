"""Familiarity: the share of the target's known images that are further from every prototype."""

from typing import NamedTuple

import numpy as np

from msda_dist.features.prototypes import Prototypes, is_inlier
from msda_dist.features.sources import SourceFeatures

_FALSE_OUTLIERS = 0.1
"""The expected false-positive rate of the outlier rule."""
_MAX_SOURCE_ROWS = 4096
_LEVELS = np.linspace(0, 1, 101)


def outliers_are_unknown(sources: SourceFeatures) -> bool:
    """Where classes overlap, many known images are outliers. The sources, all known, show it."""
    cosines = Prototypes.of_sources(sources).max_cosine(sources.centred[:_MAX_SOURCE_ROWS])
    return bool((~is_inlier(cosines)).mean() <= _FALSE_OUTLIERS)


class FamiliarityScale(NamedTuple):
    """The map from an image's largest cosine with a prototype to its familiarity."""

    knots: np.ndarray
    """The cosine at each percentile of the known images."""
    noise: np.ndarray
    """The directions of some blank and noisy images."""
    noise_limit: np.ndarray
    """An image with a larger cosine to one of those is blank or noise too."""

    @classmethod
    def fit(
        cls,
        prototypes: Prototypes,
        features: np.ndarray,
        noise: np.ndarray,
        drops_outliers: bool = True,
    ) -> "FamiliarityScale":
        """With `drops_outliers`, those beyond the expected rate count as unknown images."""
        cosines = np.sort(prototypes.max_cosine(features))
        unknown = max(0, (~is_inlier(cosines)).mean() - _FALSE_OUTLIERS) if drops_outliers else 0
        knots = np.quantile(cosines[int(unknown * len(cosines)) :], _LEVELS)
        knots[0], knots[-1] = -1, 1
        noise = prototypes.directions(noise)
        usual = np.quantile((prototypes.directions(features) @ noise.T).max(1), 0.95)
        return cls(knots.astype(np.float32), noise, np.full(1, (1 + usual) / 2, np.float32))

    def familiarity(self, prototypes: Prototypes, features: np.ndarray) -> np.ndarray:
        is_noise = (prototypes.directions(features) @ self.noise.T).max(1) > self.noise_limit
        return np.interp(prototypes.max_cosine(features), self.knots, _LEVELS) * ~is_noise
