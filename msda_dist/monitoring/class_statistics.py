"""The sources as a Gaussian for each class, which can stand in for their images."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msda_dist.features.covariance import LowRankCovariance
from msda_dist.features.grouping import rows_by
from msda_dist.features.linear import Linear
from msda_dist.features.options import ProbeOptions
from msda_dist.features.sources import SourceFeatures

_ROWS, _MIN_ROWS_OF_A_CELL = 3000, 10
"""A cell is one class in one domain."""
_MAX_DOMAINS_OF_A_CLASS, _MAX_CELLS = 6, 3000
_VARIANCE_FACTOR = 2
"""With the true variance, a classifier would rely on small differences that a new domain undoes."""


class ClassStatistics(NamedTuple):
    """The fields' names are those of the tensors in `statistics.safetensors`."""

    means: np.ndarray
    offsets: np.ndarray
    """Each source's offset from the class means."""
    axes: np.ndarray
    variances: np.ndarray
    shares: np.ndarray
    """The class prior."""
    names: np.ndarray
    """The zero-shot weights, or no rows."""
    numbers: np.ndarray
    """The features' scale, the clustering, and the zero-shot trust and accuracy."""

    @classmethod
    def fit(cls, sources: SourceFeatures) -> "ClassStatistics":
        if isinstance(sources, _SampledSources):
            return sources.statistics
        moved = sources.features - sources.centred
        offsets = np.stack([moved[rows].mean(0) for rows in rows_by(sources.domains)])
        zero_shot_weights = sources.zero_shot.weight if sources.zero_shot else offsets[:0]
        zero_shot_figures = sources.zero_shot_trust, sources.zero_shot_accuracy
        return cls(
            sources.class_means,
            offsets,
            *sources.covariance,
            sources.class_prior,
            zero_shot_weights,
            np.array([sources.scale, sources.clustering, *zero_shot_figures]),
        )

    @property
    def scale(self) -> float:
        return float(self.numbers[0])

    def sample(self, options: ProbeOptions, all_classes: int = 0) -> SourceFeatures:
        """Seeded rows, in antithetic pairs so that each cell has its exact mean.

        If `all_classes` is more than it has, the further ones get no row.
        """
        classes, domains = len(self.means), len(self.offsets)
        pairs = max(_MIN_ROWS_OF_A_CELL, _ROWS // classes // domains) // 2
        row_domains, labels = np.divmod(np.tile(_cells(classes, domains), pairs).repeat(2), classes)
        covariance = LowRankCovariance(self.axes, _VARIANCE_FACTOR * self.variances)
        half = covariance.draw(len(labels) // 2, np.random.default_rng(0))
        residuals = np.stack([half, -half], 1).reshape(len(labels), -1)
        features = self.means[labels] + self.offsets[row_domains] + residuals
        zero_shot = Linear.without_bias(self.names) if len(self.names) else None
        rows = features, labels, row_domains
        if all_classes > classes:
            prior = np.pad(self.shares, (0, all_classes - classes))
            return SourceFeatures(*rows, prior, None, self.scale, options)
        return _SampledSources(*rows, self.shares, zero_shot, self.scale, options, statistics=self)


def _cells(classes: int, domains: int) -> np.ndarray:
    """The cells to draw from, each as domain × classes + class.

    With many of both, a class takes only a few domains, and the classes take them all in turn.
    """
    of_a_class = max(_MAX_DOMAINS_OF_A_CLASS, -(-max(_MAX_CELLS, domains) // classes))
    if of_a_class >= domains:
        return np.arange(classes * domains)
    turns = np.arange(classes * of_a_class)
    return np.sort(turns % domains * classes + turns // of_a_class)


@dataclass(frozen=True)
class _SampledSources(SourceFeatures):
    """The figures that were measured on real images stay, since Gaussians would give others."""

    statistics: ClassStatistics = field(kw_only=True)

    @cached_property
    def covariance(self) -> LowRankCovariance:
        return LowRankCovariance(self.statistics.axes, self.statistics.variances)

    @cached_property
    def clustering(self) -> float:
        return float(self.statistics.numbers[1])

    @cached_property
    def zero_shot_trust(self) -> float:
        return float(self.statistics.numbers[2])

    @cached_property
    def zero_shot_accuracy(self) -> float:
        return float(self.statistics.numbers[3])
