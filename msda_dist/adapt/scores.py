"""Scores for a site, from the labels of a stratified sample of its images.

Intervals are about all the images that the site may send, so they have a width even when every
image at hand is labelled. They are Clopper and Pearson's, at Kish's effective sample size,
which is smaller if the images come in groups such as slides.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import beta

from msda_dist.adapt.design_effects import design_effects
from msda_dist.settings import Values

Effects = np.ndarray | tuple[float, float]
"""The design effects for the low and the high ends of intervals."""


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
    groups: int | None = None
    """How many groups the labelled images come from. None if no two of them share one."""

    @property
    def labelled_classes(self) -> int:
        return sum(each is not None for each in self.recall.values())

    def summary(self) -> Values:
        """As `verdict.json` has it, without the classes."""
        balanced = self.balanced_accuracy
        return {
            "labelled": self.labelled,
            "groups": self.groups or self.labelled,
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

    def __init__(
        self, strata: np.ndarray, labels: Mapping[int, int], groups: np.ndarray | None = None
    ) -> None:
        """`labels` maps a row of the target to its class. `groups` has a value for every row."""
        self.rows, self.labels = np.array(list(labels)), np.array(list(labels.values()))
        of_labelled = self.rows if groups is None else groups[self.rows]
        self.groups = np.unique(of_labelled, return_inverse=True)[1]
        sizes = np.bincount(strata)
        taken = np.bincount(strata[self.rows], minlength=len(sizes))
        self.weights = (sizes / np.maximum(taken, 1))[strata[self.rows]]
        self.unrepresented = (taken == 0)[strata]
        """A flag for each target image whose stratum has no label."""

    def effects(self, hits: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """The design effects on the share of `hits`. Both arrays are of the labelled images."""
        return design_effects(hits, self.weights, self.groups, cells, count)

    def totals(self, cells: np.ndarray, count: int) -> "_Totals":
        """`cells` puts each target image in one of `count`."""
        labelled = cells[self.rows]
        return _Totals(
            np.bincount(cells, minlength=count),
            np.bincount(cells[self.unrepresented], minlength=count),
            np.bincount(labelled, self.weights, count),
            np.bincount(labelled, self.weights**2, count),
        )

    def share(self, hits: np.ndarray, among: np.ndarray) -> Interval:
        """The share of the images `among` that are like the labelled ones that are `hits`."""
        inside = among[self.rows].astype(int)
        shares = self.totals(among.astype(int), 2).share(
            np.bincount(inside, self.weights * hits, 2), self.effects(hits, inside, 2)
        )
        return Interval(*(float(each[1]) for each in shares))


class _Totals(NamedTuple):
    """Sums over each of some cells of the target's images."""

    images: np.ndarray
    unrepresented: np.ndarray
    weights: np.ndarray
    squared_weights: np.ndarray

    def of_the_rest(self) -> "_Totals":
        """The sums over all images outside each cell."""
        return _Totals(*(each.sum() - each for each in self))

    def share(self, hit_weights: np.ndarray, effects: Effects = (1, 1)) -> Interval:
        """The images that no labelled one stands for could be anything."""
        value, low, high = _proportion(hit_weights, self.weights, self.squared_weights, effects)
        blind = self.unrepresented / np.maximum(self.images, 1)
        return Interval(value, low * (1 - blind), high * (1 - blind) + blind)


def score(sample: LabelledSample, predicted: np.ndarray, classes: Sequence[str]) -> Scores:
    """An image of no class has the label `len(classes)`, and counts as a mistake."""
    count, right = len(classes), predicted[sample.rows] == sample.labels

    def by_label(values: np.ndarray) -> np.ndarray:
        return np.bincount(sample.labels, values, count + 1)[:count]

    weights, hits = by_label(sample.weights), by_label(sample.weights * right)
    called = sample.totals(predicted, count)
    precision = called.share(hits, sample.effects(right, predicted[sample.rows], count))
    rest = called.of_the_rest()
    found = Interval(*(share * called.images for share in called.share(hits)))
    missed = Interval(*(share * rest.images for share in rest.share(weights - hits)))
    # A class may hide where few images are labelled, so its own labels do not bound its recall.
    sums, is_labelled = (hits, weights, by_label(sample.weights**2)), weights > 0
    by_the_strata = Interval(
        np.where(is_labelled, _ratio(found.value, found.value + missed.value), np.nan),
        _ratio(found.low, found.low + missed.high),
        _ratio(found.high, found.high + missed.low),
    )
    without_groups = _covering(by_the_strata, _proportion(*sums))
    effects = sample.effects(right, sample.labels, count + 1)[:, :count]
    recall = _covering(without_groups, _proportion(*sums, effects))
    balanced = _mean(Interval(*(each[is_labelled] for each in without_groups)))
    precision = precision._replace(value=np.where(called.weights > 0, precision.value, np.nan))
    f1 = _ratio(2 * found.value, found.value + missed.value + called.images)[is_labelled]
    commonest, groups = int(weights.argmax()), int(sample.groups.max()) + 1
    return Scores(
        labelled=len(sample.rows),
        accuracy=sample.share(right, np.ones(len(predicted), bool)),
        balanced_accuracy=balanced and _widened_for_groups(balanced, sample, right, count),
        macro_f1=float(f1.mean()) if len(f1) else 0.0,
        recall={name: recall.at(label) for label, name in enumerate(classes)},
        precision={name: precision.at(label) for label, name in enumerate(classes)},
        baseline=Baseline(
            classes[commonest],
            float(weights[commonest] / sample.weights.sum()),
            1 / max(len(f1), 1),
        ),
        groups=groups if groups < len(sample.rows) else None,
    )


def score_all(
    labels: np.ndarray,
    predicted: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray | None = None,
) -> Scores:
    """For images that are all labelled, and were not stratified.

    Images of one group share a value of `groups`, and any other image has a unique one.
    """
    strata, by_row = np.zeros(len(labels), int), dict(enumerate(labels.tolist()))
    return score(LabelledSample(strata, by_row, groups), predicted, classes)


def is_better(sample: LabelledSample, one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the sample shows that the first predictions are right more often than the second."""
    first, second = (
        sample.share(each[sample.rows] == sample.labels, one != other) for each in (one, other)
    )
    return first.low > second.high


def _proportion(
    hits: np.ndarray, weights: np.ndarray, squared_weights: np.ndarray, effects: Effects = (1, 1)
) -> Interval:
    """The first three are sums of weights. Without any, the interval is from 0 to 1."""
    share, size = _ratio(hits, weights).clip(0, 1), _ratio(weights**2, squared_weights)
    yes, no = share * size / effects[0], (1 - share) * size / effects[0]
    low = np.where(yes > 1e-6, beta.ppf(0.025, yes.clip(1e-6), no + 1), 0)
    yes, no = share * size / effects[1], (1 - share) * size / effects[1]
    high = np.where(no > 1e-6, beta.ppf(0.975, yes + 1, no.clip(1e-6)), 1)
    return Interval(share, low, high)


def _covering(one: Interval, other: Interval) -> Interval:
    return Interval(one.value, np.minimum(one.low, other.low), np.maximum(one.high, other.high))


def _widened_for_groups(
    balanced: Interval, sample: LabelledSample, right: np.ndarray, classes: int
) -> Interval:
    """A bad slide lowers all recalls at once, so they cannot be widened one by one and averaged.

    Each end moves as far as groups move that of an accuracy in which all classes weigh the same.
    """
    has_class = sample.labels < classes
    weights = (sample.weights / np.bincount(sample.labels, sample.weights)[sample.labels])[
        has_class
    ]
    right, groups = right[has_class], sample.groups[has_class]
    effects = design_effects(right, weights, groups, np.zeros_like(groups), 1)[:, 0]
    sums = weights @ right, weights.sum(), weights @ weights
    alone, grouped = _proportion(*sums), _proportion(*sums, effects)
    low = balanced.low - float(alone.low - grouped.low)
    high = balanced.high + float(grouped.high - alone.high)
    return Interval(balanced.value, max(low, 0.0), min(high, 1.0))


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
