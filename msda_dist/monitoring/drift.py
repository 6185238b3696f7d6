"""Whether a batch of images could be from the site that a model was adapted to.

Each image is compared with the site's mean for its nearest prototype, so that a change of the class
mix is not taken for a change of look. A change must be both unlikely by chance and large.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, fisher_exact, norm

from msda_dist.data.appearance import APPEARANCE_STATISTICS
from msda_dist.features.grouping import means_by, total_variation

KNOWN_KEPT = 0.95
"""The usual share of known images that a threshold on familiarity keeps."""
FEATURES, MIX, UNKNOWN = "features", "class_mix", "unknown_share"

_SIGNIFICANCE = 0.002
"""The level of each of six tests, so that about 1 batch in 100 is a false alarm."""
_MIN_EFFECT = {FEATURES: 0.1, MIX: 0.1, UNKNOWN: 0.05} | dict.fromkeys(APPEARANCE_STATISTICS, 0.2)
_ROWS_FOR_THE_SPECTRUM = 1000


class Batch(NamedTuple):
    """A row for each image."""

    directions: np.ndarray
    looks: np.ndarray
    nearest: np.ndarray
    """The nearest prototype."""
    familiarity: np.ndarray
    predictions: np.ndarray

    @property
    def are_unknown(self) -> np.ndarray:
        return self.familiarity < 1 - KNOWN_KEPT


class Change(NamedTuple):
    kind: str
    size: float
    """In the site's standard deviations for features and looks, and otherwise a share."""
    p_value: float
    before: float
    now: float
    by_image: np.ndarray
    """A score for each image, larger for those that show the change most."""
    label: int = 0
    """The class whose share has changed most."""

    @property
    def is_drift(self) -> bool:
        return bool(self.p_value < _SIGNIFICANCE and self.size > _MIN_EFFECT[self.kind])


class Reference(NamedTuple):
    """A site's images, as means and counts by class."""

    counts: np.ndarray
    directions: np.ndarray
    looks: np.ndarray
    look_variances: np.ndarray
    predicted: np.ndarray
    numbers: np.ndarray
    """The directions' variance, its degrees of freedom, and the number of unknown images."""

    @classmethod
    def fit(cls, batch: Batch, classes: int) -> "Reference":
        counts = np.bincount(batch.nearest, minlength=classes).astype(np.float32)
        directions, looks = (means_by(batch.nearest, values, classes) for values in batch[:2])
        free = max(1, len(batch.nearest) - np.count_nonzero(counts))
        residuals = batch.directions - directions[batch.nearest]
        variance = max(np.square(residuals).sum() / free, 1e-12)
        some = residuals[:_ROWS_FOR_THE_SPECTRUM]
        products = some @ some.T
        np.fill_diagonal(products, 0)
        squares = np.square(products).sum() / max(1, len(some) * (len(some) - 1))
        freedom = np.clip(variance**2 / max(squares, 1e-24), 1, residuals.shape[1])
        return cls(
            counts,
            directions,
            looks,
            np.square(batch.looks - looks[batch.nearest]).sum(0) / free + 1e-8,
            np.bincount(batch.predictions, minlength=classes),
            np.array([variance, freedom, batch.are_unknown.sum()]),
        )

    def changes(self, batch: Batch) -> list[Change]:
        return [*self._in_look(batch), self._in_unknown(batch), self._in_mix(batch)]

    def _in_look(self, batch: Batch) -> Iterator[Change]:
        # A class that the site never showed is compared with the site's mean.
        is_new, weights = (self.counts == 0)[:, None], self.counts / self.counts.sum()
        directions, looks = (
            np.where(is_new, weights @ means, means)[batch.nearest]
            for means in (self.directions, self.looks)
        )
        shares = np.bincount(batch.nearest, minlength=len(self.counts)) / len(looks)
        noise = 1 / len(looks) + (shares**2 / self.counts.clip(1)).sum()
        moved = (batch.looks - looks) / np.sqrt(self.look_variances)
        for n, kind in enumerate(APPEARANCE_STATISTICS):
            shift, means = moved[:, n].mean(), np.exp([looks[:, n], batch.looks[:, n]]).mean(1)
            p_value = 2 * norm.sf(abs(shift) / np.sqrt(noise))
            yield Change(
                kind, abs(shift), p_value, means[0], means[1], moved[:, n] * np.sign(shift)
            )
        residuals, (variance, freedom, _) = batch.directions - directions, self.numbers
        shift = residuals.mean(0)
        distance = np.square(shift).sum() / variance
        size = float(np.sqrt(max(0, distance - noise)))
        p_value = chi2.sf(freedom * distance / noise, freedom)  # Satterthwaite's approximation.
        yield Change(FEATURES, size, p_value, 0, size, residuals @ shift)

    def _in_unknown(self, batch: Batch) -> Change:
        then, now = int(self.numbers[2]), int(batch.are_unknown.sum())
        sizes = int(self.counts.sum()), len(batch.nearest)
        table = [[now, sizes[1] - now], [then, sizes[0] - then]]
        before, after = then / sizes[0], now / sizes[1]
        p_value = fisher_exact(table, alternative="greater")[1]
        return Change(UNKNOWN, after - before, p_value, before, after, -batch.familiarity)

    def _in_mix(self, batch: Batch) -> Change:
        counts = np.bincount(batch.predictions, minlength=len(self.predicted))
        before, now = self.predicted / self.predicted.sum(), counts / counts.sum()
        both = (self.predicted + counts) / (self.predicted.sum() + counts.sum())
        noise = (1 / self.predicted.sum() + 1 / counts.sum()) * both[both > 0]
        p_value = chi2.sf(((now - before)[both > 0] ** 2 / noise).sum(), max(1, len(noise) - 1))
        label, size = int(np.abs(now - before).argmax()), total_variation(before, now)
        grown = (now - before)[batch.predictions]
        return Change(MIX, size, p_value, before[label], now[label], grown, label)
