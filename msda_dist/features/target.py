"""The classifiers that a target's unlabelled features allow, and the choice among them.

A site moves all its features by about one offset. Its mean holds that offset and its class mix:

    offset = the target's mean − Σ share_c · the sources' mean of class c

So each classifier but the first is the sources', under another belief about the shares.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from msda_dist.features.familiarity import Prototypes, are_familiar
from msda_dist.features.grouping import rows_by
from msda_dist.features.linear import Linear, balanced, fit, shares_of
from msda_dist.features.neighbours import Neighbours
from msda_dist.features.sources import Sources

HEADS = PLAIN, CENTRED, MIX_CORRECTED, SELF_TRAINED = (
    "plain",
    "centred",
    "mix_corrected",
    "self_trained",
)

FAR = 0.25
"""Class shares are far apart if this share of the images would have to change class."""

_LEAST_BIAS = 0.03
_ROUNDS, _SUREST = 3, 0.9
_LABELS_WEIGHT = 2

_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Features, labels and weights."""
Labels = Mapping[int, int]
"""The class of some of the target's rows."""


class TeachingStart(NamedTuple):
    """All that teaching needs of the fits that use no label. Those take long with many classes."""

    mix: np.ndarray
    is_clustered: bool


@dataclass(frozen=True)
class Site:
    sources: Sources
    features: np.ndarray
    """The target's, on the sources' scale."""

    def head(self, name: str) -> Linear:
        if name == PLAIN:
            return self.sources.plain
        if name == SELF_TRAINED:
            return self._self_trained
        return self._centred_for(self.sources.shares if name == CENTRED else self.mix)

    @property
    def choice(self) -> str:
        """Self-training needs classes that are clusters. Centring needs proof of a bias."""
        if self.is_clustered:
            return SELF_TRAINED
        if self.is_biased:
            return CENTRED
        shares = self._predicted_shares(self.sources.plain)
        return MIX_CORRECTED if total_variation(shares, self.sources.shares) > FAR else PLAIN

    @property
    def is_clustered(self) -> bool:
        return self.sources.are_clustered

    @property
    def is_biased(self) -> bool:
        noise = np.sqrt(1 / len(self.features) + 1 / len(self.sources.labels))
        return self.unexplained > max(_LEAST_BIAS, noise)

    @cached_property
    def unexplained(self) -> float:
        """How far the plain classifier's class shares are from any that a class mix could give."""
        shares = self._predicted_shares(self.sources.plain)
        return total_variation(self._mix_behind(shares) @ self.sources.confusion, shares)

    @cached_property
    def mix(self) -> np.ndarray:
        """The plain classifier takes a bias for a change of mix, and the centred one the reverse.

        This is halfway between the mixes that they see.
        """
        heads = self.sources.plain, self.head(CENTRED)
        return np.mean([self._mix_behind(self._predicted_shares(head)) for head in heads], 0)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.features)

    @cached_property
    def familiar(self) -> np.ndarray:
        """A flag for each row that is like some class. Only those get pseudo-labels."""
        return are_familiar(Prototypes.of(self.sources, self.features).nearness(self.features))

    def support(self, predictions: np.ndarray) -> np.ndarray:
        """How far each prediction is borne out, from 0 to 1, by the image's neighbours and by the
        classifiers that do not assume the sources' class mix. Its mean estimates the accuracy."""
        others = (self.head(name) for name in (PLAIN, MIX_CORRECTED, SELF_TRAINED))
        agreed = np.mean([head.predict(self.features) == predictions for head in others], 0)
        return agreed * (self.neighbours.vote_of_linked(predictions) == predictions)

    @property
    def teaching_start(self) -> TeachingStart:
        return TeachingStart(self._starting_mix, self.is_clustered)

    def taught(self, labels: Labels, start: TeachingStart | None = None) -> Linear:
        """The labels together weigh twice the sources."""
        mix, is_clustered = start or self.teaching_start
        rows, classes = np.array(list(labels)), np.array(list(labels.values()))
        offset = self._offset(mix)
        own = (
            self.features[rows] - offset,
            classes,
            _LABELS_WEIGHT * balanced(classes, self._few(classes)),
        )
        head = self._with_sources([own]).after_subtracting(offset)
        return self._self_train(head, offset, labels, [own]) if is_clustered else head

    @property
    def _starting_mix(self) -> np.ndarray:
        return self.sources.shares if self.is_biased else self.mix

    @cached_property
    def _self_trained(self) -> Linear:
        """A rare class has few pseudo-labels, and many are wrong. So the further the mix is from
        the sources', the more is kept of the classifier that self-training started from."""
        start = self._centred_for(mix := self._starting_mix)
        head = self._self_train(start, self._offset(mix), {}, [])
        kept = total_variation(mix, self.sources.shares)
        return head.times(1 - kept).plus(start.times(kept / self.sources.factor))

    def _self_train(
        self, head: Linear, offset: np.ndarray, labels: Labels, more: list[_Rows]
    ) -> Linear:
        for _ in range(_ROUNDS):
            rows, classes = self._pseudo_labels(head, labels)
            if len(rows):
                weights = balanced(classes, self._few(classes))
                pseudo = self.features[rows] - offset, classes, weights
                head = self._with_sources([*more, pseudo]).after_subtracting(offset)
        return head

    def _pseudo_labels(self, head: Linear, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """The surest of each class, so that none dies out, among those whose neighbours agree.

        Leaning halfway towards the predicted shares keeps a common class out of a rare one.
        """
        own = head.probabilities(self.features)
        own *= np.sqrt(np.bincount(own.argmax(1), minlength=own.shape[1]) + 1, dtype=np.float32)
        own /= own.sum(1, keepdims=True)
        own[list(labels)] = 0
        own[list(labels), list(labels.values())] = 1
        shared = self.neighbours.spread(own)
        guesses, confidences = shared.argmax(1), shared.max(1)
        agreed = np.flatnonzero((guesses == own.argmax(1)) & self.familiar)
        ranked = agreed[np.argsort(-confidences[agreed], kind="stable")]
        by_class = (ranked[places] for places in rows_by(guesses[ranked]))
        rows = np.concatenate([each[: int(np.ceil(_SUREST * len(each)))] for each in by_class])
        return rows, guesses[rows]

    def _few(self, classes: np.ndarray) -> float:
        return len(classes) / self.sources.classes / 2

    def _with_sources(self, parts: list[_Rows]) -> Linear:
        sources = self.sources
        columns = zip((sources.centred, sources.labels, sources.weights), *parts, strict=True)
        features, labels, weights = map(np.concatenate, columns)
        return sources.with_names(fit(features, labels, weights, sources.classes))

    def _centred_for(self, mix: np.ndarray) -> Linear:
        return self.sources.on_centred.after_subtracting(self._offset(mix))

    def _offset(self, mix: np.ndarray) -> np.ndarray:
        return (self.features.mean(0) - mix @ self.sources.means).astype(np.float32)

    def _predicted_shares(self, head: Linear) -> np.ndarray:
        return shares_of(head.predict(self.features), self.sources.classes)

    def _mix_behind(self, shares: np.ndarray) -> np.ndarray:
        """The class mix that would be predicted most like `shares` (Lipton et al., 2018)."""
        sums_to_one = np.full(len(shares), 100)
        mix = nnls(np.vstack([self.sources.confusion.T, sums_to_one]), [*shares, 100])[0]
        return mix / mix.sum()


def total_variation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(one - other).sum() / 2)
