"""Scores for a site, from the labels of a stratified sample of its images.

Intervals are about all the images that the site may send, so they have a width even when every
image at hand is labelled. They are Clopper and Pearson's, at Kish's effective sample size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import beta

from msda_dist.settings import Values


class Interval(NamedTuple):
    """An estimate with the ends of its 95% interval, as floats or as arrays of them."""

    value: Any
    low: Any
    high: Any

    def at(self, index: int) -> "Interval | None":
        """One of an array's intervals, or None if it is undefined."""
        return None if np.isnan(self.value[index]) else Interval(*(float(a[index]) for a in self))


class Baseline(NamedTuple):
    """The scores of always answering the commonest class among the labels."""

    name: str
    accuracy: float
    balanced_accuracy: float


@dataclass(frozen=True)
class Scores:
    labelled: int
    accuracy: Interval
    balanced_accuracy: Interval | None
    """The mean recall of the classes that have a label. None if all the labels are `other`."""
    macro_f1: float
    recall: dict[str, Interval | None]
    precision: dict[str, Interval | None]
    baseline: Baseline

    @property
    def labelled_classes(self) -> int:
        return sum(each is not None for each in self.recall.values())

    def summary(self) -> Values:
        """As `verdict.json` has it, without the classes."""
        balanced = self.balanced_accuracy
        return {
            "labelled": self.labelled,
            "accuracy": self.accuracy._asdict(),
            "balanced_accuracy": balanced and balanced.value,
            "balanced_accuracy_interval": _to_json(balanced),
            "macro_f1": self.macro_f1,
            "baseline": self.baseline._asdict(),
        }

    def to_json(self) -> Values:
        classes = {
            name: {"recall": _to_json(recall), "precision": _to_json(self.precision[name])}
            for name, recall in self.recall.items()
        }
        return self.summary() | {"classes": classes}


class LabelledSample:
    """Each labelled image stands for an equal part of its stratum."""

    def __init__(self, strata: np.ndarray, labels: Mapping[int, int]) -> None:
        """`labels` maps a row of the target to its class."""
        self.rows, self.labels = np.array(list(labels)), np.array(list(labels.values()))
        sizes = np.bincount(strata)
        taken = np.bincount(strata[self.rows], minlength=len(sizes))
        self.weights = (sizes / np.maximum(taken, 1))[strata[self.rows]]
        self.unrepresented = (taken == 0)[strata]
        """A flag for each target image whose stratum has no label."""

    def totals(self, groups: np.ndarray, count: int) -> "_Totals":
        """`groups` puts each target image in one of `count`."""
        labelled = groups[self.rows]
        return _Totals(
            np.bincount(groups, minlength=count),
            np.bincount(groups[self.unrepresented], minlength=count),
            np.bincount(labelled, self.weights, count),
            np.bincount(labelled, self.weights**2, count),
        )

    def share(self, hits: np.ndarray, among: np.ndarray) -> Interval:
        """The share of the images `among` that are like the labelled ones that are `hits`."""
        inside = among[self.rows].astype(int)
        shares = self.totals(among.astype(int), 2).share(
            np.bincount(inside, self.weights * hits, 2)
        )
        return Interval(*(float(each[1]) for each in shares))


class _Totals(NamedTuple):
    """Sums over each of some groups of the target's images."""

    images: np.ndarray
    unrepresented: np.ndarray
    weights: np.ndarray
    squared_weights: np.ndarray

    def of_the_rest(self) -> "_Totals":
        """The sums over all images outside each group."""
        return _Totals(*(each.sum() - each for each in self))

    def share(self, hit_weights: np.ndarray) -> Interval:
        """The images that no labelled one stands for could be anything."""
        value, low, high = _proportion(hit_weights, self.weights, self.squared_weights)
        blind = self.unrepresented / np.maximum(self.images, 1)
        return Interval(value, low * (1 - blind), high * (1 - blind) + blind)


def score(sample: LabelledSample, predicted: np.ndarray, classes: Sequence[str]) -> Scores:
    """An image of no class has the label `len(classes)`, and counts as a mistake."""
    count, right = len(classes), predicted[sample.rows] == sample.labels

    def by_label(values: np.ndarray) -> np.ndarray:
        return np.bincount(sample.labels, values, count + 1)[:count]

    weights, hits = by_label(sample.weights), by_label(sample.weights * right)
    called = sample.totals(predicted, count)
    precision, rest = called.share(hits), called.of_the_rest()
    found = Interval(*(share * called.images for share in precision))
    missed = Interval(*(share * rest.images for share in rest.share(weights - hits)))
    # A class may hide where few images are labelled, so its own labels do not bound its recall.
    by_its_labels = _proportion(hits, weights, by_label(sample.weights**2))
    is_labelled = weights > 0
    recall = Interval(
        np.where(is_labelled, _ratio(found.value, found.value + missed.value), np.nan),
        np.minimum(_ratio(found.low, found.low + missed.high), by_its_labels.low),
        np.maximum(_ratio(found.high, found.high + missed.low), by_its_labels.high),
    )
    precision = precision._replace(value=np.where(called.weights > 0, precision.value, np.nan))
    f1 = _ratio(2 * found.value, found.value + missed.value + called.images)[is_labelled]
    commonest = int(weights.argmax())
    return Scores(
        labelled=len(sample.rows),
        accuracy=sample.share(right, np.ones(len(predicted), bool)),
        balanced_accuracy=_mean(Interval(*(each[is_labelled] for each in recall))),
        macro_f1=float(f1.mean()) if len(f1) else 0.0,
        recall={name: recall.at(label) for label, name in enumerate(classes)},
        precision={name: precision.at(label) for label, name in enumerate(classes)},
        baseline=Baseline(
            classes[commonest],
            float(weights[commonest] / sample.weights.sum()),
            1 / max(len(f1), 1),
        ),
    )


def score_all(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> Scores:
    """For images that are all labelled, and were not stratified."""
    everything = LabelledSample(np.zeros(len(labels), int), dict(enumerate(labels.tolist())))
    return score(everything, predicted, classes)


def is_better(sample: LabelledSample, one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the sample shows that the first predictions are right more often than the second."""
    first, second = (
        sample.share(each[sample.rows] == sample.labels, one != other) for each in (one, other)
    )
    return first.low > second.high


def _proportion(hits: np.ndarray, weights: np.ndarray, squared_weights: np.ndarray) -> Interval:
    """Each argument is a sum of weights. Without any, the interval is from 0 to 1."""
    share, size = _ratio(hits, weights).clip(0, 1), _ratio(weights**2, squared_weights)
    yes, no = share * size, (1 - share) * size
    low = np.where(yes > 1e-6, beta.ppf(0.025, yes.clip(1e-6), no + 1), 0)
    high = np.where(no > 1e-6, beta.ppf(0.975, yes + 1, no.clip(1e-6)), 1)
    return Interval(share, low, high)


def _mean(parts: Interval) -> Interval | None:
    """The mean of independent estimates, whose distances to their ends add in squares."""
    if not (count := len(parts.value)):
        return None
    value = float(parts.value.mean())
    below, above = (float(np.linalg.norm(end - parts.value)) / count for end in parts[1:])
    return Interval(value, value - below, value + above)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.where(below > 1e-6, above / np.maximum(below, 1e-6), 0)


def _to_json(interval: Interval | None) -> Values | None:
    return interval._asdict() if interval else None
