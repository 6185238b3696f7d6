"""How much an image is like those of a known class.

Its nearness is the largest cosine with a class's prototype, on features that are centred for the
site and whitened by the classes' spread. A prototype lies halfway between the sources' class mean
and that of the site's own nearer images.

Familiarity is the share of known images that are less near.
"""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from msda_dist.features.covariance import whitened
from msda_dist.features.grouping import sums_by
from msda_dist.features.sources import Sources

_FEW = 5
"""With this many images of a class, the site has half its say in the prototype."""
_FAR = 1 / 3
_FAR_THOUGH_KNOWN = 0.1
"""Up to this share of a site is far though it has no unknown image."""
_ROWS_AT_ONCE = 4096
_LEVELS = np.linspace(0, 1, 101)


class Prototypes(NamedTuple):
    centre: np.ndarray
    axes: np.ndarray
    gains: np.ndarray
    classes: np.ndarray
    """[classes, width], each of length 1."""

    @classmethod
    def of_sources(cls, sources: Sources) -> "Prototypes":
        middle, axes, gains = sources.means.mean(0), sources.spread.axes, sources.spread.gains
        return cls(middle, axes, gains, normalize(whitened(sources.means - middle, axes, gains)))

    @classmethod
    def of(cls, sources: Sources, features: np.ndarray) -> "Prototypes":
        of_sources = cls.of_sources(sources)
        centre = of_sources.centre + features.mean(0) - sources.shares @ sources.means
        first = of_sources._replace(centre=centre.astype(np.float32))
        nearest, nearness = first.nearest(directions := first.directions(features))
        is_near = nearness > np.median(nearness)
        counts = np.bincount(nearest[is_near], minlength=sources.classes).astype(np.float32)
        sums = sums_by(nearest[is_near], directions[is_near], sources.classes)
        return first._replace(classes=normalize(first.classes + sums / (counts[:, None] + _FEW)))

    def directions(self, features: np.ndarray) -> np.ndarray:
        return normalize(whitened(features - self.centre, self.axes, self.gains))

    def nearness(self, features: np.ndarray) -> np.ndarray:
        return self.nearest(self.directions(features))[1]

    def nearest(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest class, and its cosine with that."""
        classes, cosines = [], []
        for start in range(0, len(directions), _ROWS_AT_ONCE):
            with_all = directions[start : start + _ROWS_AT_ONCE] @ self.classes.T
            classes.append(with_all.argmax(1))
            cosines.append(with_all.max(1))
        return np.concatenate(classes), np.concatenate(cosines)


def are_familiar(nearness: np.ndarray) -> np.ndarray:
    """An image is not if it has under a third of the nearness of the site's upper quartile."""
    return nearness >= _FAR * np.quantile(nearness, 0.75)


def far_means_unknown(sources: Sources) -> bool:
    """Where classes overlap, many known images are far. The sources' images, all known, show it."""
    some = sources.centred[:_ROWS_AT_ONCE]
    is_far = ~are_familiar(Prototypes.of_sources(sources).nearness(some))
    return bool(is_far.mean() <= _FAR_THOUGH_KNOWN)


class Scale(NamedTuple):
    """From nearness to familiarity."""

    knots: np.ndarray
    """The nearness at each percentile of the known images."""
    noise: np.ndarray
    """The directions of some blank and noisy images."""
    noise_limit: np.ndarray
    """An image with a larger cosine to one of them is such an image too."""

    @classmethod
    def of(
        cls, prototypes: Prototypes, features: np.ndarray, noise: np.ndarray, drops_far: bool = True
    ) -> "Scale":
        """With `drops_far`, an excess of far images counts as unknown, and sets no percentile."""
        nearness = np.sort(prototypes.nearness(features))
        unknown = max(0, (~are_familiar(nearness)).mean() - _FAR_THOUGH_KNOWN) if drops_far else 0
        knots = np.quantile(nearness[int(unknown * len(nearness)) :], _LEVELS)
        knots[0], knots[-1] = -1, 1
        noise = prototypes.directions(noise)
        usual = np.quantile((prototypes.directions(features) @ noise.T).max(1), 0.95)
        return cls(knots.astype(np.float32), noise, np.full(1, (1 + usual) / 2, np.float32))

    def familiarity(self, prototypes: Prototypes, features: np.ndarray) -> np.ndarray:
        is_noise = (prototypes.directions(features) @ self.noise.T).max(1) > self.noise_limit
        return np.interp(prototypes.nearness(features), self.knots, _LEVELS) * ~is_noise
