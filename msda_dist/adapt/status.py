"""A verdict's `status`: whether the exported model is clearly better than no model at all."""

from collections.abc import Iterable
from typing import NamedTuple

from msda_dist.adapt.scores import Scores
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY

_MIN_SKILL = 0.3
"""A score has skill if it gets this share of the way from the baseline's to a perfect one."""


class Finding(NamedTuple):
    status: str
    reason: str


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda found: (NOT_USABLE, NEEDS_LABELS, READY).index(found.status))


def against_baseline(scores: Scores, is_enough: bool, images: str) -> Finding:
    """Compare with always answering the commonest class. `images` names those that were scored.

    A model passes by its accuracy, or by its balanced accuracy: one that finds a rare class may be
    right less often than the baseline, and still be of use. Too few labels fail no model.
    """
    baseline, balanced = scores.baseline, scores.balanced_accuracy
    balanced_bar = with_skill(1 / max(scores.labelled_classes, 2))
    always = f"always answering '{baseline.name}'"
    if (
        balanced
        and scores.labelled_classes > 1
        and (scores.accuracy.low > baseline.accuracy or balanced.low >= balanced_bar)
    ):
        return Finding(READY, f"On {images} it is clearly better than {always}.")
    is_promising = balanced and (
        scores.accuracy.value >= with_skill(baseline.accuracy) or balanced.value >= balanced_bar
    )
    if is_promising or not is_enough:
        reason = f"There are too few of {images} to tell whether it beats {always}."
        return Finding(NEEDS_LABELS, reason + _on_few_groups(scores))
    return Finding(NOT_USABLE, f"On {images} it is not clearly better than {always}.")


def _on_few_groups(scores: Scores) -> str:
    if scores.groups is None or 2 * scores.groups > scores.labelled:
        return ""
    return (
        f" They come from {scores.groups:,} group(s), and images of one group are alike, so new "
        "groups will help more than further images of these."
    )


def with_skill(baseline: float) -> float:
    return baseline + _MIN_SKILL * (1 - baseline)
