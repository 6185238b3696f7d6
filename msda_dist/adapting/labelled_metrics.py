"""Scores on the whole target, from the labels of a stratified sample of it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from msda_dist.settings import Values


class Count(NamedTuple):
    """An estimated number of target images, with the ends of its 95% interval."""

    value: float
    low: float
    high: float

    def over(self, total: float) -> dict[str, float] | None:
        return {end: float(n / total) for end, n in self._asdict().items()} if total else None


class LabelledSample:
    """Each labelled image stands for the unlabelled ones of its stratum."""

    def __init__(self, strata: np.ndarray, labels: Mapping[int, int]) -> None:
        """`labels` maps a row of the target to its class."""
        self.rows, self.labels = np.array(list(labels)), np.array(list(labels.values()))
        sizes = np.bincount(strata)
        taken = np.bincount(strata[self.rows], minlength=len(sizes))
        self._weights = (sizes / np.maximum(taken, 1) - 1)[strata[self.rows]]
        self._unrepresented = (taken == 0)[strata]

    def count(self, hits: np.ndarray, among: np.ndarray) -> Count:
        """How many of the target's images `among` are like the labelled ones that are `hits`.

        The labelled ones are known. The rest get Clopper and Pearson's interval at Kish's
        effective sample size, and those that no labelled image stands for could be anything.
        """
        inside = among[self.rows]
        known, weights = int(hits[inside].sum()), self._weights[inside]
        unknown = among.sum() - inside.sum()
        if not weights.sum():
            return Count(known + unknown * (known / max(inside.sum(), 1)), known, known + unknown)
        share = weights @ hits[inside] / weights.sum()
        size = weights.sum() ** 2 / (weights**2).sum()
        yes, no = share * size, (1 - share) * size
        low = beta.ppf(0.025, yes, no + 1) if yes > 1e-9 else 0
        high = beta.ppf(0.975, yes + 1, no) if no > 1e-9 else 1
        blind = (among & self._unrepresented).sum()
        seen = unknown - blind
        return Count(known + share * unknown, known + low * seen, known + high * seen + blind)


def scores(sample: LabelledSample, predicted: np.ndarray, classes: Sequence[str]) -> Values:
    by_class, f1 = {}, []
    for label, name in enumerate(classes):
        hits, called = sample.labels == label, predicted == label
        found, missed = sample.count(hits, called), sample.count(hits, ~called)
        recall = None
        if hits.any():
            ends = found.value, found.low, found.high
            others = missed.value, missed.high, missed.low
            recall = Count(*(a / (a + b) for a, b in zip(ends, others, strict=True))).over(1)
            f1.append(2 * found.value / (found.value + missed.value + called.sum()))
        by_class[name] = {"recall": recall, "precision": found.over(called.sum())}
    recalls = [own["recall"]["value"] for own in by_class.values() if own["recall"]]
    right = predicted[sample.rows] == sample.labels
    return {
        "accuracy": sample.count(right, np.ones(len(predicted), bool)).over(len(predicted)),
        "balanced_accuracy": float(np.mean(recalls)) if recalls else None,
        "macro_f1": float(np.mean(f1)) if f1 else 0.0,
        "classes": by_class,
    }


def is_better(sample: LabelledSample, one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the sample shows that the first predictions are right more often than the second."""
    first, second = (
        sample.count(each[sample.rows] == sample.labels, one != other) for each in (one, other)
    )
    return first.low > second.high
