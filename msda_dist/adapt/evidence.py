"""What can be known of the target without its labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from msda_dist.features.grouping import rows_by
from msda_dist.features.target import Site

_MOST_COMPARED, _ENOUGH = 512, 50
_MOST_IN_ALL = 4096


@dataclass(frozen=True)
class Evidence:
    site: Site
    """In source-only's features."""
    of_runs: Mapping[str, np.ndarray]
    """Predictions for the site's rows: each run's, and any of a head that was fitted elsewhere."""
    recalls: np.ndarray
    """Source-only's recall on a few training images of each class."""
    is_source_free: bool = False
    """Whether source-only is the model of `--from`, which stays unless another is no worse."""

    def predictions(self, name: str) -> np.ndarray:
        if name in self.of_runs:
            return self.of_runs[name]
        return self.site.head(name).predict(self.site.features)

    def agreement_with_names(self, name: str) -> float | None:
        """The text head has seen no label, so it is an independent opinion, if it is of any use."""
        sources = self.site.sources
        if not (sources.names and sources.are_known_by_name):
            return None
        return float((sources.names.predict(self.site.features) == self.predictions(name)).mean())

    @property
    def resemblance(self) -> np.ndarray:
        """For each source, the share of target images whose most similar source image is there."""
        rows, _, far = self._similarities
        sites = self.site.sources.sites
        return np.bincount(sites[rows][far.argmax(1)], minlength=sites.max() + 1) / len(far)

    @property
    def familiarity(self) -> float:
        """How near the target's images lie to source images, where other source images have 1."""
        _, near, far = self._similarities
        return float(far.max(1).mean() / max(near.max(1).mean(), 1e-6))

    @cached_property
    def _similarities(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some source rows, and their cosines with each other and with the target's.

        A larger source would win by its size, so each has as many rows as the smallest. A tiny one
        does not count as that, or the others would be judged by an image each.
        """
        sources = self.site.sources
        sizes = np.bincount(sources.sites)
        count = min(_MOST_COMPARED, sizes[sizes >= min(_ENOUGH, sizes.max() / 2)].min())
        count = min(count, max(2, _MOST_IN_ALL // len(sizes)))
        rows = np.concatenate([of_a_site[:count] for of_a_site in rows_by(sources.sites)])
        centre = sources.features[rows].mean(0)
        known = normalize(sources.features[rows] - centre)
        near = known @ known.T
        np.fill_diagonal(near, -1)
        return rows, near, normalize(self.site.features[:_MOST_COMPARED] - centre) @ known.T
