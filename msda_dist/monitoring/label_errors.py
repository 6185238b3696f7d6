"""Finding labels that are likely wrong, from classifiers that have not learnt them.

A logistic regression and a vote of neighbours each give a class's probability p. A label is taken
to be drawn from p, except that a share ε of labels is drawn at random. The two classifiers' weights
and ε are fitted to the labels, and Bayes' rule then gives the chance that each label is wrong.
Only a bounded sample is learnt from, so time and memory grow with the rows and no faster.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors

from msda_dist.features.grouping import balanced_weights, rows_by, stratified_folds
from msda_dist.features.linear import Linear, fit_logistic
from msda_dist.features.options import ProbeOptions
from msda_dist.progress import track
from msda_dist.randomness import permutation

LIKELY = 0.5
_FOLDS, _NEIGHBOURS, _ROWS_AT_ONCE = 5, 10, 8192
_SAMPLE = ProbeOptions(rows=10_000)
_MIN_OF_A_CLASS = 4
"""With fewer images, a class's other folds are too few to vouch for one."""
_MIN_NOISE, _USUAL_NOISE, _MAX_NOISE = 0.02, 0.05, 0.4
"""Weak features cannot tell wrong labels from hard images, so ε has an exponential prior."""


class LabelCheck(NamedTuple):
    chances: np.ndarray
    """For each row, that its label is wrong."""
    suggestions: np.ndarray
    """The likeliest class by the features alone."""
    agreement: float
    """How often that is the label, as a mean over the classes. Weak features find few errors."""


def check_labels(directions: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> LabelCheck:
    """`directions` are features of length 1. No row is judged by another of its group."""
    present, labels = np.unique(labels, return_inverse=True)
    if len(present) < 2 or len(labels) < 2 * _MIN_OF_A_CLASS:
        return LabelCheck(np.zeros(len(labels)), present[labels], 0)
    folds = stratified_folds(labels, _FOLDS, groups)
    sample = _bounded_sample(labels)
    # The second round learns without the labels that the first has doubted.
    judges = _Judges.fit(directions, labels, folds, sample, sample)
    is_trusted = judges.check(sample)[0] < LIKELY
    judges = _Judges.fit(directions, labels, folds, sample[is_trusted], sample)

    parts = np.array_split(np.arange(len(labels)), -(-len(labels) // _ROWS_AT_ONCE))
    checked = map(judges.check, track(parts, len(parts), "Checking the labels"))
    chances, suggestions = map(np.concatenate, zip(*checked, strict=True))
    # A class that lies in one fold was never learnt by that fold's classifiers.
    folds_of_class = np.bincount(np.unique([labels, folds], axis=1)[0])
    chances[((np.bincount(labels) < _MIN_OF_A_CLASS) | (folds_of_class < 2))[labels]] = 0
    agreement = float(balanced_weights(labels) @ (suggestions == labels))
    return LabelCheck(chances, present[suggestions], agreement)


def _bounded_sample(labels: np.ndarray) -> np.ndarray:
    """Rows in increasing order: all of them, or equally many of each class while it has any."""
    order, turns = permutation(len(labels), "audit"), np.empty(len(labels), int)
    for places in rows_by(labels[order]):
        turns[places] = np.arange(len(places))
    return np.sort(order[np.argsort(turns, kind="stable")[: _SAMPLE.max_rows(labels.max() + 1)]])


class _Fold(NamedTuple):
    """Two classifiers that have learnt from the other folds."""

    regression: Linear
    search: NearestNeighbors
    labels: np.ndarray

    def logits(self, directions: np.ndarray) -> np.ndarray:
        """[2, rows, classes]"""
        of_regression = self.regression.logits(directions)
        nearest = self.labels[self.search.kneighbors(directions, return_distance=False)]
        votes = np.full(of_regression.shape, 1 / of_regression.shape[1], np.float32)
        for rank, voted in enumerate(nearest.T, 1):
            votes[np.arange(len(voted)), voted] += 1 / rank
        return np.stack([of_regression, np.log(votes)])


@dataclass
class _Judges:
    directions: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    by_fold: dict[int, _Fold]
    weights: np.ndarray
    """On the two classifiers' logits."""
    noise: float = 0

    @classmethod
    def fit(
        cls,
        directions: np.ndarray,
        labels: np.ndarray,
        folds: np.ndarray,
        learnt: np.ndarray,
        sample: np.ndarray,
    ) -> "_Judges":
        """The classifiers learn the rows `learnt`. Their weights and ε are fitted to `sample`."""
        classes, by_fold = labels.max() + 1, {}
        for fold in track(np.unique(folds), len(np.unique(folds)), "Looking for wrong labels"):
            rows = learnt[folds[learnt] != fold]
            rows = rows if len(rows) else sample[folds[sample] != fold]
            known, weights = (directions[rows], labels[rows]), np.ones(len(rows))
            search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(rows)), algorithm="brute")
            regression = fit_logistic(*known, weights, classes, _SAMPLE)
            by_fold[fold] = _Fold(regression, search.fit(known[0]), known[1])
        judges = cls(directions, labels, folds, by_fold, np.ones(2, np.float32))
        judges.weights, judges.noise = _fit_noise(judges._logits(sample), labels[sample])
        return judges

    def check(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chance that each label is wrong, and the likeliest class."""
        probabilities = softmax(np.tensordot(self.weights, self._logits(rows), 1), 1)
        of_label = probabilities[np.arange(len(rows)), self.labels[rows]].astype(float)
        at_random = self.noise / probabilities.shape[1]
        chances = at_random * (1 - of_label) / (at_random + (1 - self.noise) * of_label)
        return chances, probabilities.argmax(1)

    def _logits(self, rows: np.ndarray) -> np.ndarray:
        logits = np.empty((2, len(rows), self.labels.max() + 1), np.float32)
        for places in rows_by(self.folds[rows]):
            fold = self.by_fold[self.folds[rows[places[0]]]]
            logits[:, places] = fold.logits(self.directions[rows[places]])
        return logits


def _fit_noise(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights on logits [2, rows, classes], and the ε, that make the labels likeliest."""
    rows, classes = np.arange(len(labels)), logits.shape[2]
    of_prior = 1 / (_USUAL_NOISE * len(labels))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, noise = values[:2].astype(np.float32), values[2]
        probabilities = softmax(np.tensordot(weights, logits, 1), 1)
        of_label = probabilities[rows, labels].astype(float)
        likelihood = (1 - noise) * of_label + noise / classes
        above_mean = logits[:, rows, labels] - np.einsum("wrc,rc->wr", logits, probabilities)
        slopes = *((1 - noise) * of_label * above_mean), 1 / classes - of_label
        gradient = [0, 0, of_prior] - (np.array(slopes) / likelihood).mean(1)
        return of_prior * noise - np.log(likelihood).mean(), gradient

    bounds = (0, 10), (0, 10), (_MIN_NOISE, _MAX_NOISE)
    found = minimize(loss, [0.5, 0.5, 0.1], jac=True, bounds=bounds).x
    return found[:2].astype(np.float32), float(found[2])
