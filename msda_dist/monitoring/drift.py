"""Whether a batch of images could be from the site that a model was adapted to.

Each image is compared with the site's mean for its nearest prototype, so that a change of the class
mix is not taken for a change of look. A change must be both unlikely by chance and large. A slide
or a video is one piece of evidence, as far as its images are measured to be alike.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

from msda_dist.data.appearance import APPEARANCE_STATISTICS
from msda_dist.features.grouping import means_by, one_hot, total_variation
from msda_dist.monitoring.clustered_samples import Grouping, group_sums, intraclass_correlation

KNOWN_KEPT = 0.95
"""The usual share of known images that a threshold on familiarity keeps."""
FEATURES, MIX, UNKNOWN = "features", "class_mix", "unknown_share"

_SIGNIFICANCE = 0.002
"""The level of each of six tests, so that about 1 batch in 100 is a false alarm."""
_MIN_EFFECT = {FEATURES: 0.1, MIX: 0.1, UNKNOWN: 0.05} | dict.fromkeys(APPEARANCE_STATISTICS, 0.2)
_GROUPS_FOR_THE_SPECTRUM = 1000
_KINDS = *APPEARANCE_STATISTICS, FEATURES, UNKNOWN, MIX
_EXACT = 1e9
"""The degrees of freedom of a variance that is as good as known."""


class Batch(NamedTuple):
    """A row for each image."""

    directions: np.ndarray
    looks: np.ndarray
    nearest: np.ndarray
    """The nearest prototype."""
    familiarity: np.ndarray
    predictions: np.ndarray
    groups: np.ndarray
    """Images of one slide or video share a value, and so do copies of an image."""
    has_named_groups: bool = False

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


class _Noise(NamedTuple):
    """The variance of the difference between two means, in units of one image's."""

    variance: float
    freedom: float
    """Its degrees of freedom: few, if it rests on a correlation that few groups have shown."""


class Reference(NamedTuple):
    """A site's images, as means and counts by class. The fields name the stored tensors."""

    counts: np.ndarray
    directions: np.ndarray
    looks: np.ndarray
    look_variances: np.ndarray
    predicted: np.ndarray
    numbers: np.ndarray
    """The directions' variance, its degrees of freedom, and the number of unknown images."""
    grouping: np.ndarray
    """The fields of a `Grouping`."""
    correlations: np.ndarray
    """The intraclass correlation of what each test compares."""

    @classmethod
    def fit(cls, batch: Batch, classes: int) -> "Reference":
        counts = np.bincount(batch.nearest, minlength=classes).astype(np.float32)
        directions, looks = (means_by(batch.nearest, values, classes) for values in batch[:2])
        free = max(1, len(batch.nearest) - int(np.count_nonzero(counts)))
        residuals = batch.directions - directions[batch.nearest]
        variance = max(np.square(residuals).sum() / free, 1e-12)
        moved = batch.looks - looks[batch.nearest]
        return cls(
            counts,
            directions,
            looks,
            np.square(moved).sum(0) / free + 1e-8,
            np.bincount(batch.predictions, minlength=classes),
            np.array([variance, _dimensions(residuals, batch, free), batch.are_unknown.sum()]),
            np.array(Grouping.of(batch.groups, batch.has_named_groups), float),
            _correlations(batch, moved, residuals),
        )

    def changes(self, batch: Batch) -> list[Change]:
        # A class that the site never showed is compared with the site's mean.
        is_new, weights = (self.counts == 0)[:, None], self.counts / self.counts.sum()
        directions, looks = (
            np.where(is_new, weights @ means, means)[batch.nearest]
            for means in (self.directions, self.looks)
        )
        moved, residuals = batch.looks - looks, batch.directions - directions
        noises, dimensions = self._noises(batch, moved, residuals)
        return [
            *self._in_look(batch, looks, noises),
            self._in_features(residuals, noises[FEATURES], dimensions),
            self._in_unknown(batch, noises[UNKNOWN]),
            self._in_mix(batch, noises[MIX]),
        ]

    def knows_likeness_in_groups(self, batch: Batch) -> bool:
        """False if a side is one named group, and neither shows how alike a group's images are.

        The group then counts as one image.
        """
        sides = Grouping(*self.grouping), Grouping.of(batch.groups, batch.has_named_groups)
        named = [side for side in sides if side.is_given]
        return any(side.pairs_seen for side in named) or all(side.groups > 1 for side in named)

    def _noises(
        self, batch: Batch, moved: np.ndarray, residuals: np.ndarray
    ) -> tuple[dict[str, _Noise], float]:
        """Each test's noise, and the features' degrees of freedom.

        The correlations come from whichever side says more of them: usually the site's.
        """
        site, new = Grouping(*self.grouping), Grouping.of(batch.groups, batch.has_named_groups)
        measured, correlations, dimensions = site, self.correlations, float(self.numbers[1])
        if new.pairs_seen and (new.is_given, new.pairs_seen) > (site.is_given, site.pairs_seen):
            measured, correlations = new, _correlations(batch, moved, residuals)
            centred = residuals - residuals.mean(0)
            dimensions = min(dimensions, _dimensions(centred, batch, len(centred)))
        if is_unmeasured := not self.knows_likeness_in_groups(batch):
            correlations = np.ones(len(_KINDS))
        shares = np.bincount(batch.nearest, minlength=len(self.counts)) / new.images
        within_classes = 1 / new.images + (shares**2 / self.counts.clip(1)).sum()
        noises = {}
        for kind, correlation in zip(_KINDS, correlations, strict=True):
            alone = 1 / new.images + 1 / site.images if kind in (UNKNOWN, MIX) else within_classes
            shared = correlation * (new.excess(site) + site.excess(new))
            freedom = _EXACT  # Copies are known to have a correlation of 1.
            if measured.is_given and shared > 0 and not is_unmeasured:  # After Satterthwaite.
                groups = max(1, 1 / measured.concentration - 1)
                freedom = min(groups * ((alone + shared) / shared) ** 2, _EXACT)
            # The site's images vary around their own mean less than around the true one.
            seen = 1 - correlation * site.excess(new) if site.concentration < 1 else 1
            noises[kind] = _Noise((alone + shared) / max(seen, 0.5), freedom)
        return noises, dimensions

    def _in_look(
        self, batch: Batch, expected: np.ndarray, noises: dict[str, _Noise]
    ) -> Iterator[Change]:
        moved = (batch.looks - expected) / np.sqrt(self.look_variances)
        for n, kind in enumerate(APPEARANCE_STATISTICS):
            shift, (variance, freedom) = moved[:, n].mean(), noises[kind]
            before, now = np.exp([expected[:, n], batch.looks[:, n]]).mean(1)
            p_value = 2 * stats.t.sf(abs(shift) / np.sqrt(variance), freedom)
            yield Change(kind, abs(shift), p_value, before, now, moved[:, n] * np.sign(shift))

    def _in_features(self, residuals: np.ndarray, noise: _Noise, dimensions: float) -> Change:
        shift = residuals.mean(0)
        distance = np.square(shift).sum() / self.numbers[0]
        size = float(np.sqrt(max(0, distance - noise.variance)))
        p_value = stats.f.sf(distance / noise.variance, dimensions, dimensions * noise.freedom)
        return Change(FEATURES, size, p_value, 0, size, residuals @ shift)

    def _in_unknown(self, batch: Batch, noise: _Noise) -> Change:
        """Fisher's test, on as many independent images as would have that much noise."""
        sizes = np.array([len(batch.nearest), self.counts.sum()])
        unknown = np.array([batch.are_unknown.sum(), self.numbers[2]])
        worth = (1 / sizes).sum() / noise.variance
        table = np.round(worth * np.stack([unknown, sizes - unknown], 1)).astype(int)
        now, before = unknown / sizes
        p_value = stats.fisher_exact(table, alternative="greater")[1]
        return Change(UNKNOWN, now - before, p_value, before, now, -batch.familiarity)

    def _in_mix(self, batch: Batch, noise: _Noise) -> Change:
        """Pearson's test, with Rao and Scott's correction for groups."""
        counts = np.bincount(batch.predictions, minlength=len(self.predicted))
        before, now = self.predicted / self.predicted.sum(), counts / counts.sum()
        both = (self.predicted + counts) / (self.predicted.sum() + counts.sum())
        statistic = ((now - before)[both > 0] ** 2 / both[both > 0]).sum() / noise.variance
        freedom = max(1, int(np.count_nonzero(both)) - 1)
        p_value = stats.f.sf(statistic / freedom, freedom, freedom * noise.freedom)
        label, size = int(np.abs(now - before).argmax()), total_variation(before, now)
        grown = (now - before)[batch.predictions]
        return Change(MIX, size, p_value, before[label], now[label], grown, label)


def _correlations(batch: Batch, looks: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """In the order of `_KINDS`. `looks` and `residuals` are less their classes' means."""
    present = np.unique(batch.predictions, return_inverse=True)[1]
    classes = one_hot(present, present.max() + 1).toarray()
    compared = *looks.T[:, :, None], residuals, batch.are_unknown[:, None], classes
    return np.array([intraclass_correlation(values, batch.groups) for values in compared])


def _dimensions(residuals: np.ndarray, batch: Batch, free: int) -> float:
    """In how many independent directions the mean of some groups' features can vary."""
    sums = group_sums(residuals, batch.groups)
    variance = np.square(sums).sum() / len(sums) * len(residuals) / free
    some = sums[:_GROUPS_FOR_THE_SPECTRUM]
    products = some @ some.T
    np.fill_diagonal(products, 0)
    squares = np.square(products).sum() / max(1, len(some) * (len(some) - 1))
    return float(np.clip(variance**2 / max(squares, 1e-24), 1, residuals.shape[1]))
