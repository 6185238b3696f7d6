"""Choosing a candidate without target labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.folder import ADAPTED, RUNS, SOURCE_ONLY
from msda_dist.features.target import (
    CENTRED,
    FAR,
    MIX_CORRECTED,
    PLAIN,
    SELF_TRAINED,
    total_variation,
)
from msda_dist.runs.collapse import classes_in_use, has_collapsed

_MOVED, _SOUND = 0.02, 0.9
_SHIFT, _LEAST_IMAGES = 4, 5
"""A class has moved if its count changes by this factor, and by at least this many images."""
_SCARCE, _FILLED = 0.5, 1.5
"""A class is scarce under this part of the sources' share. Growth by this factor fills it."""
_WHY = {
    SELF_TRAINED: "The sources' classes form clusters, so the model also learnt from its surest "
    "target images.",
    CENTRED: "No mix of the classes explains what a classifier of the sources says of the target, "
    "so the target's features were centred on the sources'.",
    MIX_CORRECTED: "A classifier of the sources finds another class mix in the target, so the "
    "target's features were centred for a mix halfway to that.",
    PLAIN: "The sources' classes form no clusters, and a classifier of the sources shows no bias "
    "on the target, so adapting would more likely do harm than good.",
}


def choose(evidence: Evidence, classes: Sequence[str], prefers_run: bool) -> tuple[str, list[str]]:
    """Return the candidate's name, and the reasons."""
    new = ADAPTED if prefers_run else evidence.site.choice
    if evidence.is_source_free and (sign := _fills_scarce_classes(evidence, classes, new)):
        return SOURCE_ONLY, [sign]
    if not prefers_run:
        return evidence.site.choice, [_WHY[evidence.site.choice]]
    if signs := [text for _, text in harms(evidence, classes)]:
        return SOURCE_ONLY, signs
    return ADAPTED, ["The adapted run shows no sign of having collapsed or lost a class."]


def _fills_scarce_classes(evidence: Evidence, classes: Sequence[str], new: str) -> str | None:
    """Adapting without sources draws the predictions towards an even mix. If a class is really
    scarce or absent at the site, every image that it moves there is a new mistake."""
    before, after, by_plain = (
        np.bincount(evidence.predictions(name), minlength=len(classes))
        for name in (SOURCE_ONLY, new, PLAIN)
    )
    # The given classifier may be centred for another site. On its features, `plain` is not.
    found = before if new == ADAPTED else np.maximum(before, by_plain)
    is_scarce = found < _SCARCE * evidence.site.sources.shares * before.sum()
    growth = (after - before) * (is_scarce & (after >= _FILLED * before))
    if growth.sum() <= _MOVED * before.sum():
        return None
    most = int(growth.argmax())
    return (
        f"The given model stays. Adapting would find '{classes[most]}' in {after[most]:,} images, "
        f"where it finds {before[most]:,}. That is harm if the class is scarce at this site, and "
        "only labels can tell."
    )


def harms(evidence: Evidence, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Signs that the adapted run is the worse one."""
    before, after = (
        np.bincount(own, minlength=len(classes)) for own in map(evidence.predictions, RUNS)
    )
    if has_collapsed(evidence.predictions(ADAPTED), before / before.sum()):
        yield "collapse/adapted", (
            f"The adapted model has collapsed onto about {classes_in_use(after):.1f} classes, "
            f"where source-only uses {classes_in_use(before):.1f}."
        )  # fmt: skip
    # Only a move away from the sources' share counts: undoing a bias is what adapting is for.
    expected = evidence.site.sources.shares * before.sum()
    lost = np.minimum(before, expected) >= np.maximum(_SHIFT * after, after + _LEAST_IMAGES)
    usual = np.maximum(before, expected)
    swollen = after >= np.maximum(_SHIFT * usual, usual + _LEAST_IMAGES)
    if (moved := lost | swollen).mean() > 0.1:  # Among many classes, a few always move.
        worst = int(np.argmax(moved * abs(after - before)))
        yield "negative_transfer/classes", (
            f"Adapting has likely done harm: it finds '{classes[worst]}' in {after[worst]:,} "
            f"images, where source-only finds it in {before[worst]:,} and the sources' share "
            f"would be {expected[worst]:,.0f}."
        )  # fmt: skip
    site, own = evidence.site, evidence.predictions(SOURCE_ONLY)
    distances = [total_variation(each / len(own), site.sources.shares) for each in (before, after)]
    if distances[0] > max(FAR, distances[1] + _MOVED) and site.support(own).mean() >= _SOUND:
        yield "negative_transfer/mix", (
            "Source-only finds another class mix than the sources', and similar images bear it "
            "out. Adapting has pulled that mix towards the sources', which is likely harm."
        )  # fmt: skip
