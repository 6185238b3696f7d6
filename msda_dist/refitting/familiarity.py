"""How much an image is like those of a known class.

Its nearness is the largest cosine with a class's prototype, on features that are centred for the
site and whitened by the classes' spread. A prototype lies halfway between the sources' class mean
and that of the site's own nearer images.

Familiarity is the share of known images that are less near.
"""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from msda_dist.refitting.sources import Sources
from msda_dist.refitting.spread import whitened

_FEW = 5
"""With this many images of a class, the site has half its say in the prototype."""
_FAR = 1 / 3
_FAR_THOUGH_KNOWN = 0.1
"""Up to this share of a site is far though it has no unknown image."""
_LEVELS = np.linspace(0, 1, 101)


class Prototypes(NamedTuple):
    centre: np.ndarray
    axes: np.ndarray
    gains: np.ndarray
    classes: np.ndarray
    """[classes, width], each of length 1."""

    @classmethod
    def of(cls, sources: Sources, features: np.ndarray) -> "Prototypes":
        middle, axes, gains = sources.means.mean(0), sources.spread.axes, sources.spread.gains
        centre = middle + features.mean(0) - sources.shares @ sources.means
        theirs = normalize(whitened(sources.means - middle, axes, gains))
        first = cls(centre.astype(np.float32), axes, gains, theirs)
        cosines = (directions := first.directions(features)) @ theirs.T
        is_near = cosines.max(1) > np.median(cosines.max(1))
        members = np.eye(sources.classes, dtype=np.float32)[cosines.argmax(1)] * is_near[:, None]
        own = members.T @ directions / (members.sum(0)[:, None] + _FEW)
        return first._replace(classes=normalize(theirs + own))

    def directions(self, features: np.ndarray) -> np.ndarray:
        return normalize(whitened(features - self.centre, self.axes, self.gains))

    def nearness(self, features: np.ndarray) -> np.ndarray:
        return (self.directions(features) @ self.classes.T).max(1)


def are_familiar(nearness: np.ndarray) -> np.ndarray:
    """An image is not if it has under a third of the nearness of the site's upper quartile."""
    return nearness >= _FAR * np.quantile(nearness, 0.75)


class Scale(NamedTuple):
    """From nearness to familiarity."""

    knots: np.ndarray
    """The nearness at each percentile of the known images."""
    noise: np.ndarray
    """The directions of some blank and noisy images."""
    noise_limit: np.ndarray
    """An image with a larger cosine to one of them is such an image too."""

    @classmethod
    def of(cls, prototypes: Prototypes, features: np.ndarray, noise: np.ndarray) -> "Scale":
        nearness = np.sort(prototypes.nearness(features))
        unknown = max(0, (~are_familiar(nearness)).mean() - _FAR_THOUGH_KNOWN)
        knots = np.quantile(nearness[int(unknown * len(nearness)) :], _LEVELS)
        knots[0], knots[-1] = -1, 1
        noise = prototypes.directions(noise)
        usual = np.quantile((prototypes.directions(features) @ noise.T).max(1), 0.95)
        return cls(knots.astype(np.float32), noise, np.full(1, (1 + usual) / 2, np.float32))

    def familiarity(self, prototypes: Prototypes, features: np.ndarray) -> np.ndarray:
        is_noise = (prototypes.directions(features) @ self.noise.T).max(1) > self.noise_limit
        return np.interp(prototypes.nearness(features), self.knots, _LEVELS) * ~is_noise
