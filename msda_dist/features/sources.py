"""What the labelled sites' features say, whatever the target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msda_dist.features.covariance import LowRankCovariance
from msda_dist.features.grouping import means_by, rows_by, sums_by
from msda_dist.features.linear import Linear, balanced, fit, likeliest_factor
from msda_dist.features.neighbours import Neighbours

_FOLDS = _CENTRING_ROUNDS = 3
_LEAST_FACTOR = 0.25
_CLUSTERED = 0.9
_SKILL_OF_NAMES = 0.75
"""Names are of use if they get this far from chance to what labels achieve."""
_MOST_COMPARED = 2000
_LEAST_FOR_A_CENTRE = 20
"""A site with fewer images has a mean that says more of them than of the site."""


@dataclass(frozen=True)
class Sources:
    features: np.ndarray
    """[rows, width], scaled to a length of about 1."""
    labels: np.ndarray
    sites: np.ndarray
    shares: np.ndarray
    """Each class's share of all the labelled images, of which the rows may be a sample."""
    names: Linear | None = None
    """The text head of a vision-language model."""
    scale: float = 1
    """The factor by which the network's features were scaled."""

    @cached_property
    def weights(self) -> np.ndarray:
        return balanced(self.labels)

    @cached_property
    def classes(self) -> int:
        return len(self.shares)

    @cached_property
    def centred(self) -> np.ndarray:
        """The features, with each site's offset from the others taken away.

        It is fitted in turn with the classes' means, so that a site's class mix is not in it.
        """
        centred = self.features.copy()
        sums = sums_by(self.labels, centred, self.classes)
        sizes = np.bincount(self.labels, minlength=self.classes)
        sites = [rows for rows in rows_by(self.sites) if len(rows) >= _LEAST_FOR_A_CENTRE]
        for _ in range(_CENTRING_ROUNDS):
            for rows in sites:
                classes, counts = np.unique(self.labels[rows], return_counts=True)
                expected = (counts / sizes[classes]) @ sums[classes] / len(rows)
                offset = centred[rows].mean(0) - expected
                centred[rows] -= offset
                sums[classes] -= np.outer(counts, offset)
        return centred

    @cached_property
    def means(self) -> np.ndarray:
        """Each class's mean centred feature."""
        return means_by(self.labels, self.centred, self.classes)

    @cached_property
    def spread(self) -> LowRankCovariance:
        return LowRankCovariance.of(self.centred - self.means[self.labels])

    @cached_property
    def trust(self) -> float:
        """The factor on the names' logits that makes them as well calibrated as a classifier's.

        That is judged on sources which it has not seen. A single source says less of how names
        fare elsewhere, so they get half.
        """
        if self.names is None:
            return 0
        folds = np.unique(self.sites, return_inverse=True)[1] % _FOLDS
        if is_single := np.sort([0, *np.bincount(folds)])[-2] < _LEAST_FOR_A_CENTRE:
            folds = self._folds
        of_names, learnt = (
            likeliest_factor(logits, self.labels, self.weights)
            for logits in (self.names.logits(self.centred), self._held_out(self.centred, folds))
        )
        return of_names / max(learnt, _LEAST_FACTOR) / (1 + int(is_single))

    @cached_property
    def accuracy_of_names(self) -> float:
        """It is balanced."""
        names = self.names
        return float(self.weights @ (names.predict(self.features) == self.labels)) if names else 0

    @property
    def are_known_by_name(self) -> bool:
        if self.names is None:
            return False
        chance, learnt = 1 / self.classes, self.confusion.diagonal().mean()
        return bool(self.accuracy_of_names - chance >= _SKILL_OF_NAMES * abs(learnt - chance))

    @property
    def are_clustered(self) -> bool:
        return self.clustering >= _CLUSTERED

    def with_names(self, head: Linear) -> Linear:
        return head.plus(self.names.times(self.trust)) if self.names else head

    @cached_property
    def plain(self) -> Linear:
        return self.with_names(self._fit(self.features)).times(self.factor)

    @cached_property
    def on_centred(self) -> Linear:
        return self.with_names(self._fit(self.centred)).times(self.factor)

    @cached_property
    def confusion(self) -> np.ndarray:
        """Each class's shares of the predictions, on rows that were held out."""
        counts = np.zeros((self.classes, self.classes))
        np.add.at(counts, (self.labels, self._held_out_logits.argmax(1)), 1)
        return counts / np.maximum(counts.sum(1, keepdims=True), 1)

    @cached_property
    def clustering(self) -> float:
        """The balanced accuracy of a vote among each image's neighbours in its own site."""
        sites = [rows[:_MOST_COMPARED] for rows in rows_by(self.sites)]
        votes = [Neighbours(self.features[own]).vote_of_nearest(self.labels[own]) for own in sites]
        labels = self.labels[np.concatenate(sites)]
        return float(balanced(labels) @ (np.concatenate(votes) == labels))

    @cached_property
    def factor(self) -> float:
        """It calibrates the logits of `plain` and `on_centred`."""
        return likeliest_factor(self._held_out_logits, self.labels, self.weights)

    @cached_property
    def _held_out_logits(self) -> np.ndarray:
        logits = self._held_out(self.features, self._folds)
        return logits + self.trust * self.names.logits(self.features) if self.names else logits

    @cached_property
    def _folds(self) -> np.ndarray:
        return np.argsort(np.argsort(self.labels, kind="stable")) % _FOLDS

    def _held_out(self, features: np.ndarray, folds: np.ndarray) -> np.ndarray:
        logits = np.zeros((len(folds), self.classes), np.float32)
        for fold in np.unique(folds):
            logits[folds == fold] = self._fit(features, folds != fold).logits(
                features[folds == fold]
            )
        return logits

    def _fit(self, features: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Linear:
        return fit(features[rows], self.labels[rows], self.weights[rows], self.classes)
