"""The target's unlabelled features beside the sources': its label shift, and its offset.

A new domain moves all its features by about one offset. Its mean holds that and its class prior:

    offset = the target's mean − Σ prior_c · the sources' mean of class c

So each belief about the prior gives an offset, and with it a classifier for the target.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls
from scipy.stats import wasserstein_distance

from msda_dist.features.grouping import class_shares, total_variation
from msda_dist.features.linear import Linear
from msda_dist.features.neighbours import NeighbourGraph
from msda_dist.features.prototypes import Prototypes, is_inlier
from msda_dist.features.sources import SourceFeatures


@dataclass(frozen=True)
class TargetFeatures:
    sources: SourceFeatures
    features: np.ndarray
    """[rows, width], on the sources' scale."""

    def offset(self, class_prior: np.ndarray) -> np.ndarray:
        return (self.features.mean(0) - class_prior @ self.sources.class_means).astype(np.float32)

    def centred_probe(self, class_prior: np.ndarray) -> Linear:
        """The sources' classifier, for a target that has this class prior."""
        return self.sources.centred_probe.after_subtracting(self.offset(class_prior))

    def predicted_shares(self, head: Linear) -> np.ndarray:
        return class_shares(head.predict(self.features), self.sources.classes)

    @cached_property
    def estimated_prior(self) -> np.ndarray:
        """The mean of two estimates that err in opposite ways.

        The plain probe takes an offset for label shift, and the centred one the reverse.
        """
        heads = self.sources.probe, self.centred_probe(self.sources.class_prior)
        return np.mean([self._estimate_label_shift(self.predicted_shares(h)) for h in heads], 0)

    @cached_property
    def bias(self) -> float:
        """How far the plain probe's class shares are from any that label shift could give."""
        shares = self.predicted_shares(self.sources.probe)
        return total_variation(self._estimate_label_shift(shares) @ self.sources.confusion, shares)

    @property
    def is_biased(self) -> bool:
        noise = np.sqrt(1 / len(self.features) + 1 / len(self.sources.labels))
        return self.bias > max(self.sources.options.min_bias, noise)

    @property
    def has_the_sources_shape(self) -> bool:
        """Whether its logits' distribution fits the sources' prior better than the estimate.

        An offset moves the logits and leaves their shape alone. Label shift changes it: the
        commoner class makes the peak, and the rarer one the tail.
        """
        found = _standardised(self.sources.probe.logits(self.features), np.ones(len(self.features)))
        unchanged, shifted = self.sources.class_prior, self.estimated_prior
        return self._distance_in_shape(found, unchanged) < self._distance_in_shape(found, shifted)

    @property
    def likely_prior(self) -> np.ndarray:
        """A biased probe cannot estimate label shift, so the sources' prior then stands."""
        return self.sources.class_prior if self.is_biased else self.estimated_prior

    @cached_property
    def graph(self) -> NeighbourGraph:
        return NeighbourGraph(self.features, self.sources.options.neighbours)

    @cached_property
    def inliers(self) -> np.ndarray:
        """A flag for each row that is near some class's prototype."""
        return is_inlier(Prototypes.fit(self.sources, self.features).max_cosine(self.features))

    def _estimate_label_shift(self, shares: np.ndarray) -> np.ndarray:
        """The class prior that would be predicted most like `shares` (Lipton et al., 2018)."""
        sums_to_one = np.full(len(shares), 100)
        prior = nnls(np.vstack([self.sources.confusion.T, sums_to_one]), [*shares, 100])[0]
        return prior / prior.sum()

    def _distance_in_shape(self, found: np.ndarray, class_prior: np.ndarray) -> float:
        """From the target's standardised logits to those of the sources, mixed by this prior."""
        sources = self.sources
        weights = sources.weights * class_prior[sources.labels]
        expected = _standardised(sources.validation_logits, weights)
        pairs = zip(expected.T, found.T, strict=True)
        return float(np.mean([wasserstein_distance(*pair, u_weights=weights) for pair in pairs]))


def _standardised(logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class's lead over a row's mean logit, with a weighted mean of 0 and variance of 1."""
    leads = logits - logits.mean(1, keepdims=True)
    leads = leads - np.average(leads, 0, weights)
    return leads / np.sqrt(np.average(leads**2, 0, weights) + 1e-12)
