"""Which classes the exported model is weakest on, by the target's labels or without them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.stats import poisson

from msda_dist.adapt.outcome import Outcome
from msda_dist.adapt.scores import Interval
from msda_dist.adapt.verdict import Verdict
from msda_dist.serving.card import span

WEAK_BELOW = 0.8
"""The report calls a lower recall or precision weak, unless `--require` sets that figure's bar."""
_SHARE_FACTOR, _SHARE_P_VALUE = 2, 0.005
"""A class's share of the predictions is odd if it is this far from the sources', beyond chance."""


class ClassSign(NamedTuple):
    """A figure that says how well the model does on a class."""

    name: str
    score: float
    """A recall or a precision, or the most that one can be if the class mix is the sources'."""
    text: str
    is_weak: bool
    is_measured: bool
    """Whether it comes from the target's labels."""


def weakest_first(outcome: Outcome) -> list[ClassSign]:
    """The worst sign of each class that has any. Weak classes lead, the measured ones first.

    Signs that need no target labels count only for the classes that have none.
    """
    signs = list(_measured(outcome.verdict))
    scores = outcome.verdict.scores
    labelled = {name for name, recall in scores.recall.items() if recall} if scores else set()
    signs += [sign for sign in _without_labels(outcome) if sign.name not in labelled]
    worst: dict[str, ClassSign] = {}
    for sign in sorted(signs, key=lambda s: (not s.is_weak, not s.is_measured, s.score)):
        worst.setdefault(sign.name, sign)
    return list(worst.values())


def source_recalls(verdict: Verdict) -> tuple[str, Mapping[str, Interval | None]]:
    """The recalls on the source images that best stand in for the target, and which those are."""
    if (rehearsal := verdict.rehearsal) and rehearsal.recall:
        return "in rehearsal", rehearsal.recall
    return "on the sources", verdict.held_out.recall if verdict.held_out else {}


def _measured(verdict: Verdict) -> Iterator[ClassSign]:
    if not (scores := verdict.scores):
        return
    bars = {(each.metric, each.class_name): each.minimum for each in verdict.requirements}
    for metric, figures in ("recall", scores.recall), ("precision", scores.precision):
        # Of equal figures, the one with more labels behind it leads.
        known = [(name, found) for name, found in figures.items() if found]
        for name, found in sorted(known, key=lambda pair: pair[1].high):
            is_weak = found.value < bars.get((metric, name), WEAK_BELOW)
            yield ClassSign(name, found.value, f"{metric} {span(found._asdict())}", is_weak, True)


def _without_labels(outcome: Outcome) -> Iterator[ClassSign]:
    where, recalls = source_recalls(outcome.verdict)
    for name, found in recalls.items():
        if found:
            text = f"recall {found.value:.0%} {where}"
            yield ClassSign(name, found.value, text, found.value < WEAK_BELOW, False)
    counts, images = outcome.predicted_counts, outcome.target.unseen.sum()
    expected = outcome.class_prior * images
    ratios = np.minimum(counts, expected) / np.maximum(counts, expected).clip(1e-9)
    p_values = np.minimum(poisson.cdf(counts, expected), poisson.sf(counts - 1, expected))
    for label in np.flatnonzero((ratios < 1 / _SHARE_FACTOR) & (p_values < _SHARE_P_VALUE)):
        text = f"{counts[label]:,} found, {expected[label]:,.0f} expected"
        yield ClassSign(outcome.target.classes[label], ratios[label], text, True, False)
