"""The sources as a Gaussian for each class, which can stand in for their images."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msda_dist.features.covariance import LowRankCovariance
from msda_dist.features.grouping import rows_by
from msda_dist.features.linear import Linear
from msda_dist.features.sources import Sources

_ROWS, _LEAST_OF_A_CELL = 3000, 10
_MOST_SITES_OF_A_CLASS, _MOST_CELLS = 6, 3000
_WIDER = 2
"""On so many Gaussian rows, a classifier would lean on small differences that sites undo."""


class ClassStatistics(NamedTuple):
    means: np.ndarray
    offsets: np.ndarray
    """Each source's, from the means."""
    axes: np.ndarray
    variances: np.ndarray
    shares: np.ndarray
    names: np.ndarray
    """The text head's weights, or no rows."""
    numbers: np.ndarray
    """The scale, the clustering, the trust in the names, and their accuracy."""

    @classmethod
    def of(cls, sources: Sources) -> "ClassStatistics":
        if isinstance(sources, _Drawn) and sources.statistics:
            return sources.statistics
        moved = sources.features - sources.centred
        offsets = np.stack([moved[rows].mean(0) for rows in rows_by(sources.sites)])
        names = sources.names.weight if sources.names else offsets[:0]
        numbers = [sources.scale, sources.clustering, sources.trust, sources.accuracy_of_names]
        return cls(
            sources.means, offsets, *sources.spread, sources.shares, names, np.array(numbers)
        )

    @property
    def scale(self) -> float:
        return float(self.numbers[0])

    def drawn(self) -> Sources:
        """Seeded rows, in pairs on either side of their mean so that it is exact."""
        classes, sites = len(self.means), len(self.offsets)
        pairs = max(_LEAST_OF_A_CELL, _ROWS // classes // sites) // 2
        cells = np.tile(_cells(classes, sites), pairs).repeat(2)
        half = LowRankCovariance(self.axes, _WIDER * self.variances).draw(
            len(cells) // 2, np.random.default_rng(0)
        )
        residues = np.stack([half, -half], 1).reshape(len(cells), -1)
        features = self.means[cells % classes] + self.offsets[cells // classes] + residues
        names = Linear(self.names, np.zeros(classes, np.float32)) if len(self.names) else None
        rows = features, cells % classes, cells // classes
        return _Drawn(*rows, self.shares, names, self.scale, self)


def _cells(classes: int, sites: int) -> np.ndarray:
    """The pairs of a site and a class to draw from, each as site × classes + class.

    With many of both, a class takes only a few sites, and the classes take all the sites in turn.
    """
    of_a_class = max(_MOST_SITES_OF_A_CLASS, -(-max(_MOST_CELLS, sites) // classes))
    if of_a_class >= sites:
        return np.arange(classes * sites)
    turns = np.arange(classes * of_a_class)
    return np.sort(turns % sites * classes + turns // of_a_class)


@dataclass(frozen=True)
class _Drawn(Sources):
    """What was measured on real images is kept, since Gaussians would give something else."""

    statistics: ClassStatistics | None = None

    @property
    def _real(self) -> ClassStatistics:
        assert self.statistics
        return self.statistics

    @cached_property
    def spread(self) -> LowRankCovariance:
        return LowRankCovariance(self._real.axes, self._real.variances)

    @cached_property
    def clustering(self) -> float:
        return float(self._real.numbers[1])

    @cached_property
    def trust(self) -> float:
        return float(self._real.numbers[2])

    @cached_property
    def accuracy_of_names(self) -> float:
        return float(self._real.numbers[3])
