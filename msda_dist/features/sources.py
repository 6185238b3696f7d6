"""The labelled domains' features, and all that can be fitted to them without the target."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from msda_dist.features.covariance import LowRankCovariance
from msda_dist.features.grouping import (
    balanced_weights,
    means_by,
    one_hot,
    rows_by,
    stratified_folds,
    sums_by,
)
from msda_dist.features.linear import Linear, fit_logistic, fit_logit_scale
from msda_dist.features.neighbours import NeighbourGraph, vote_of_other_groups
from msda_dist.features.options import ProbeOptions

_CENTRING_ROUNDS = 3
_MIN_LOGIT_SCALE = 0.25
"""A probe that fails on unseen sources has a scale near 0, by which the trust must not divide."""
_MAX_ROWS_IN_A_GRAPH = 2000


@dataclass(frozen=True)
class SourceFeatures:
    features: np.ndarray
    """[rows, width], scaled to a length of about 1."""
    labels: np.ndarray
    domains: np.ndarray
    class_prior: np.ndarray
    """Each class's share of all the labelled images, of which the rows may be a sample."""
    zero_shot: Linear | None = None
    """The text head of a vision-language model, for the scaled features."""
    scale: float = 1
    """The factor by which the network's features were scaled."""
    options: ProbeOptions = field(default_factory=ProbeOptions)
    groups: np.ndarray | None = None
    """Rows of one slide, patient or video share a number, and any other row has a unique one."""

    @classmethod
    def scaled(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        domains: np.ndarray,
        class_prior: np.ndarray,
        zero_shot_weights: np.ndarray | None,
        options: ProbeOptions,
        groups: np.ndarray | None = None,
    ) -> "SourceFeatures":
        """From features, and any text head, as the network gives them."""
        scale = float(1 / max(np.sqrt(np.square(features).sum(1).mean()), 1e-12))
        head = None if zero_shot_weights is None else Linear.without_bias(zero_shot_weights / scale)
        return cls(features * scale, labels, domains, class_prior, head, scale, options, groups)

    @property
    def classes(self) -> int:
        return len(self.class_prior)

    @cached_property
    def weights(self) -> np.ndarray:
        return balanced_weights(self.labels)

    @cached_property
    def centred(self) -> np.ndarray:
        """The features, less each domain's offset from the others.

        Offsets and class means are fitted in turn, so that no offset holds a domain's class prior.
        """
        centred = self.features.copy()
        sums = sums_by(self.labels, centred, self.classes)
        sizes = np.bincount(self.labels, minlength=self.classes)
        large = [r for r in rows_by(self.domains) if len(r) >= self.options.min_domain_rows]
        for _ in range(_CENTRING_ROUNDS):
            for rows in large:
                classes, counts = np.unique(self.labels[rows], return_counts=True)
                expected = (counts / sizes[classes]) @ sums[classes] / len(rows)
                offset = centred[rows].mean(0) - expected
                centred[rows] -= offset
                sums[classes] -= np.outer(counts, offset)
        return centred

    @cached_property
    def class_means(self) -> np.ndarray:
        return means_by(self.labels, self.centred, self.classes)

    @cached_property
    def covariance(self) -> LowRankCovariance:
        """Within a class. All classes share it."""
        return LowRankCovariance.fit(self.centred - self.class_means[self.labels])

    @cached_property
    def probe(self) -> Linear:
        """The calibrated classifier of the features as they are."""
        return self.fit(self.features, self.labels, self.weights).times(self.logit_scale)

    @cached_property
    def centred_probe(self) -> Linear:
        return self.fit(self.centred, self.labels, self.weights).times(self.logit_scale)

    def fit(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Linear:
        """Logistic regression, plus any zero-shot logits as far as they are trusted."""
        head = fit_logistic(features, labels, weights, self.classes, self.options)
        return head.plus(self.zero_shot.times(self.zero_shot_trust)) if self.zero_shot else head

    @cached_property
    def logit_scale(self) -> float:
        """The factor that calibrates the probes, by cross-validation."""
        return fit_logit_scale(self.validation_logits, self.labels, self.weights)

    @cached_property
    def confusion(self) -> np.ndarray:
        """The cross-validated confusion matrix. A class's row sums to 1."""
        predicted = one_hot(self.validation_logits.argmax(1), self.classes)
        return normalize(
            sums_by(self.labels, predicted, self.classes).astype(float), "l1"
        ).toarray()

    @cached_property
    def clustering(self) -> float:
        """The balanced accuracy of a vote among each image's nearest neighbours in its domain."""
        domains, votes = [rows[:_MAX_ROWS_IN_A_GRAPH] for rows in rows_by(self.domains)], []
        for rows in domains:
            features, labels = self.features[rows], self.labels[rows]
            groups = self._groups_to_keep_apart[rows]
            if 1 < len(np.unique(groups)) < len(rows):
                votes.append(vote_of_other_groups(features, labels, groups))
            else:
                graph = NeighbourGraph(features, self.options.neighbours)
                votes.append(graph.vote_of_nearest(labels))
        labels = self.labels[np.concatenate(domains)]
        return float(balanced_weights(labels) @ (np.concatenate(votes) == labels))

    @property
    def is_clustered(self) -> bool:
        # 540 of 600 must reach 0.9 in whatever order this processor has added them up.
        return round(self.clustering, 9) >= self.options.min_clustering

    @cached_property
    def zero_shot_accuracy(self) -> float:
        """The text head's balanced accuracy."""
        if self.zero_shot is None:
            return 0
        return float(self.weights @ (self.zero_shot.predict(self.features) == self.labels))

    @property
    def has_informative_names(self) -> bool:
        if self.zero_shot is None:
            return False
        chance, of_probe = 1 / self.classes, self.confusion.diagonal().mean()
        needed = self.options.min_zero_shot_skill * abs(of_probe - chance)
        return bool(self.zero_shot_accuracy - chance >= needed)

    @cached_property
    def zero_shot_trust(self) -> float:
        """The factor on the zero-shot logits that makes them as well calibrated as a probe's.

        The probe is judged on sources that it has not seen. A single source cannot show that, so
        the factor is then halved.
        """
        if self.zero_shot is None:
            return 0
        folds = np.unique(self.domains, return_inverse=True)[1] % self.options.folds
        second_largest_fold = np.sort([0, *np.bincount(folds)])[-2]
        has_one_source = second_largest_fold < self.options.min_domain_rows
        if has_one_source:
            folds = self._folds
        of_names, of_probe = (
            fit_logit_scale(logits, self.labels, self.weights)
            for logits in (
                self.zero_shot.logits(self.centred),
                self._out_of_fold_logits(self.centred, folds),
            )
        )
        return of_names / max(of_probe, _MIN_LOGIT_SCALE) / (2 if has_one_source else 1)

    @cached_property
    def _groups_to_keep_apart(self) -> np.ndarray:
        """`groups`, but a class that lies in one group is divided: no other can vouch for it."""
        if self.groups is None:
            return np.arange(len(self.labels))
        numbers = np.unique(self.groups, return_inverse=True)[1]
        labels_of_pairs = np.unique([self.labels, numbers], axis=1)[0]
        is_in_one_group = np.bincount(labels_of_pairs)[self.labels] == 1
        return np.where(is_in_one_group, len(numbers) + np.arange(len(numbers)), numbers)

    @cached_property
    def _folds(self) -> np.ndarray:
        return stratified_folds(self.labels, self.options.folds, self._groups_to_keep_apart)

    @cached_property
    def validation_logits(self) -> np.ndarray:
        """Each row's logits, uncalibrated, from a probe that has not seen it."""
        logits = self._out_of_fold_logits(self.features, self._folds)
        if self.zero_shot:
            return logits + self.zero_shot_trust * self.zero_shot.logits(self.features)
        return logits

    def _out_of_fold_logits(self, features: np.ndarray, folds: np.ndarray) -> np.ndarray:
        logits = np.zeros((len(folds), self.classes), np.float32)
        for fold in np.unique(folds):
            rest = folds != fold
            rows = features[rest], self.labels[rest], self.weights[rest]
            logits[~rest] = fit_logistic(*rows, self.classes, self.options).logits(features[~rest])
        return logits
