"""Choosing a candidate without target labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from msda_dist.adapt.decision import Decision
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.folder import ADAPTED_RUN, SOURCE_ONLY_RUN
from msda_dist.adapt.verdict import Concern
from msda_dist.features.options import LARGE_SHIFT
from msda_dist.runs.collapse import effective_classes, has_collapsed
from msda_dist.stages.linear_probe import Centred, MixCorrected, Plain, SelfTrained, choose_probe

_NEGLIGIBLE_SHARE, _STRONG_SUPPORT = 0.02, 0.9
_MOVE_FACTOR, _MOVE_IMAGES = 4, 5
"""A class has moved if its count changes by this factor, and by at least this many images."""
_MAX_MOVED_CLASSES = 0.1
"""Among many classes, a few always move."""
_SCARCE, _FILLED = 0.5, 1.5
"""A class is scarce under this part of the sources' share. Growth by this factor fills it."""
_WHY = {
    SelfTrained.name: "The sources' classes form clusters, so the model also learnt from its "
    "surest target images.",
    Centred.name: "What a classifier of the sources says of the target looks more like a bias than "
    "like another class mix, so the target's features were centred on the sources'.",
    MixCorrected.name: "A classifier of the sources finds another class mix in the target, so the "
    "target's features were centred for a mix halfway to that.",
    Plain.name: "The sources' classes form no clusters, and a classifier of the sources shows no "
    "bias on the target, so adapting would more likely do harm than good.",
}


def choose(
    evidence: Evidence, classes: Sequence[str], prefers_run: bool, decision: Decision | None = None
) -> tuple[str, list[str]]:
    """The candidate's name, and the reasons. It is the adapted run or a probe, if that is safe.

    The trials say what can work on such images. Only the target can show harm that is its own.
    """
    wanted = ADAPTED_RUN if prefers_run else choose_probe(evidence.target).name
    if evidence.is_source_free and (sign := _fills_scarce_classes(evidence, classes, wanted)):
        return SOURCE_ONLY_RUN, [sign]
    if decision and wanted in decision.harmful_probes:
        return Plain.name, [f"In the trials, `{wanted}` did clearly worse than `{Plain.name}`."]
    if decision and wanted == Plain.name and (helpful := decision.helpful_probe):
        return helpful, [f"In the trials, `{helpful}` did clearly better than `{Plain.name}`."]
    if not prefers_run:
        return wanted, [_WHY[wanted]]
    if decision and decision.adapts is False:
        return SOURCE_ONLY_RUN, ["In the trials, adapting did harm."]
    if signs := [concern.text for concern in negative_transfer_checks(evidence, classes)]:
        return SOURCE_ONLY_RUN, signs
    return ADAPTED_RUN, ["The adapted run shows no sign of being worse than source-only."]


def _fills_scarce_classes(evidence: Evidence, classes: Sequence[str], new: str) -> str | None:
    """Adapting without sources draws the predictions towards even class shares.

    If a class really is scarce or absent at the site, each image that moves there is a mistake.
    """
    before, after, by_plain = map(evidence.counts, (SOURCE_ONLY_RUN, new, Plain.name))
    # The given classifier may be centred for another site. On its features, `plain` is not.
    found = before if new == ADAPTED_RUN else np.maximum(before, by_plain)
    is_scarce = found < _SCARCE * evidence.class_prior * before.sum()
    growth = (after - before) * (is_scarce & (after >= _FILLED * before))
    if growth.sum() <= _NEGLIGIBLE_SHARE * before.sum():
        return None
    most = int(growth.argmax())
    return (
        f"The given model stays. Adapting would find '{classes[most]}' in {after[most]:,} images, "
        f"where it finds {before[most]:,}. That is harm if the class is scarce at this site, and "
        "only labels can tell."
    )


def negative_transfer_checks(evidence: Evidence, classes: Sequence[str]) -> Iterator[Concern]:
    """Signs that the adapted run is worse than source-only."""
    before, after = evidence.counts(SOURCE_ONLY_RUN), evidence.counts(ADAPTED_RUN)
    if has_collapsed(evidence.predictions[ADAPTED_RUN], before / before.sum()):
        yield Concern(
            "collapse",
            f"The adapted model has collapsed onto about {effective_classes(after):.1f} classes, "
            f"where source-only uses {effective_classes(before):.1f}.",
        )
    # Only a move away from the sources' share counts: undoing a bias is what adapting is for.
    expected = evidence.class_prior * before.sum()
    moved = _far_above(np.minimum(before, expected), after)
    moved |= _far_above(after, np.maximum(before, expected))
    if moved.mean() > _MAX_MOVED_CLASSES:
        worst = int(np.argmax(moved * abs(after - before)))
        yield Concern(
            "negative_transfer",
            f"Adapting has likely done harm: it finds '{classes[worst]}' in {after[worst]:,} "
            f"images, where source-only finds it in {before[worst]:,} and the sources' share "
            f"would be {expected[worst]:,.0f}.",
        )
    min_shift = max(LARGE_SHIFT, evidence.shift(ADAPTED_RUN) + _NEGLIGIBLE_SHARE)
    is_shifted = evidence.shift(SOURCE_ONLY_RUN) > min_shift
    if is_shifted and evidence.support(SOURCE_ONLY_RUN) >= _STRONG_SUPPORT:
        yield Concern(
            "negative_transfer",
            "Source-only finds another class mix than the sources', and similar images bear it "
            "out. Adapting has pulled that mix towards the sources', which is likely harm.",
        )


def _far_above(counts: np.ndarray, others: np.ndarray) -> np.ndarray:
    return counts >= np.maximum(_MOVE_FACTOR * others, others + _MOVE_IMAGES)
