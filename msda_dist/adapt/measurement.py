"""The labels that measure a model, and its scores on them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from msda_dist.adapt.candidates import Candidate
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.ranking import Ranking, rankings
from msda_dist.adapt.scores import LabelledSample, Scores, is_better, score
from msda_dist.adapt.target import Target
from msda_dist.runs.coverage import Coverage

_ENOUGH_LABELS, _FAR_BELOW = 50, 30


@dataclass(frozen=True)
class Measurement:
    """The labels that measure a model: those of the randomly drawn images that are in no source."""

    target: Target
    labels: dict[int, int]
    """By the target's row."""
    is_enough: bool
    cannot_tell: int

    @classmethod
    def of(cls, target: Target, labels: Labels) -> "Measurement":
        drawn = [row for row in target.images.rows_by_id.values() if target.unseen[row]]
        if not labels.answered.issuperset(drawn):
            drawn = [row for row in target.sample.measuring if target.unseen[row]]
        known = {row: labels.by_row[row] for row in drawn if row in labels.by_row}
        is_enough = bool(known) and len(known) >= min(_ENOUGH_LABELS, len(drawn) / 2)
        return cls(target, known, is_enough, len(labels.cannot_tell.intersection(drawn)))

    def scores(self, predictions: np.ndarray, among: np.ndarray | None = None) -> Scores:
        """On all the unseen images, or those that `among` flags. Some must have a label."""
        among = self.target.unseen if among is None else among
        return score(self._sample(among), predictions[among], self.target.classes)

    def is_better(self, one: np.ndarray, other: np.ndarray) -> bool:
        unseen = self.target.unseen
        return is_better(self._sample(unseen), one[unseen], other[unseen])

    def rankings(self, candidate: Candidate) -> dict[str, Ranking]:
        sample, order = self._sample(self.target.unseen), np.argsort(list(self.labels))
        logits = candidate.fair_logits(np.sort(list(self.labels)))
        # A model that lacks the new classes ranks them last.
        lacking = len(self.target.classes) - logits.shape[1]
        logits = np.pad(logits, ((0, 0), (0, lacking)), constant_values=logits.min() - _FAR_BELOW)
        labels, weights, groups = sample.labels[order], sample.weights[order], sample.groups[order]
        return rankings(logits, labels, weights, self.target.classes, groups)

    def coverage(self, candidate: Candidate, of_target: np.ndarray) -> Coverage:
        """`of_target` are the candidate's confidences.

        It is surer of the images whose labels it has learnt than it will be of new ones, so those
        count with their cross-validated confidence.
        """
        if learnt := sorted(candidate.out_of_fold):
            of_target = of_target.copy()
            of_target[learnt] = softmax(candidate.fair_logits(np.array(learnt)), 1).max(1)
        sample, order = self._sample(self.target.unseen), np.argsort(list(self.labels))
        logits = candidate.fair_logits(np.sort(list(self.labels)))
        answers = softmax(logits, 1).max(1), logits.argmax(1) != sample.labels[order]
        groups, weights = sample.groups[order], sample.weights[order]
        return Coverage.measure("target", of_target, *answers, groups, weights)

    def _sample(self, among: np.ndarray) -> LabelledSample:
        places = np.cumsum(among) - 1
        labels = {int(places[row]): label for row, label in self.labels.items() if among[row]}
        return LabelledSample(self.target.sample.strata[among], labels, self.target.groups[among])
