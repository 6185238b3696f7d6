"""The verdict, from evidence that holds no target label."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import cohen_kappa_score

from msda_dist.adapting.evidence import Evidence
from msda_dist.adapting.folder import ADAPTED, CANDIDATES, SOURCE_ONLY
from msda_dist.runs.collapse import classes_in_use, has_collapsed

UNCERTAIN = "uncertain"

Verdict = dict[str, Any]
"""The content of `verdict.json`."""

_LEAST_FAMILIARITY, _LEAST_KAPPA, _LEAST_SKILL = 0.5, 0.3, 0.3
_SHIFT, _LEAST_IMAGES = 4, 5
"""A class has moved if its count changes by this factor, and by at least this many images."""
_RIGHT_IN_DISPUTE, _MARGIN = 0.6, 0.03


def judge(evidence: Evidence, classes: Sequence[str]) -> Verdict:
    agreement = _agreement(*evidence.predictions)
    doubts, harms = dict(_doubts(evidence)), dict(_harms(evidence, classes))
    model = SOURCE_ONLY if harms else ADAPTED
    cautions = dict(_cautions(evidence, classes, CANDIDATES.index(model)))
    reasons = [*doubts.values(), *harms.values()]
    if "collapse" in cautions:
        reasons.append(cautions["collapse"])
    verdict = UNCERTAIN if doubts or "collapse" in cautions else model
    if not reasons:
        reasons = [
            f"The adapted model agrees with source-only on {agreement:.0%} of the target, and "
            "shows no sign of collapse or of negative transfer.",
            "The target resembles the sources. Where that holds, adapting usually helps.",
        ]
    if verdict == UNCERTAIN:
        reasons.append("Label the sample to find out whether the model can be used.")
    return {
        "verdict": verdict,
        "model": model,
        "reasons": reasons,
        "warnings": [
            {"kind": name.partition("/")[0], "text": text}
            for name, text in (doubts | harms | cautions).items()
        ],
        "estimate": _estimate(evidence, model, verdict == UNCERTAIN),
        "signs": {
            "agreement": agreement,
            "agreement_beyond_chance": _kappa(*evidence.predictions),
            "familiarity": float(evidence.familiarity),
            "held_out_accuracy": {
                name: _agreement(own, evidence.held_out[2])
                for name, own in zip(CANDIDATES, evidence.held_out, strict=False)
            },
        },
    }


def _doubts(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Why neither candidate may be of use."""
    chance = 1 / len(evidence.class_shares)
    if (recall := evidence.recalls.mean()) < chance + _LEAST_SKILL * (1 - chance):
        yield "undertrained", (
            f"Source-only gets just {recall:.0%} of each class of its own training images right. "
            "Allow more time, or check the labels."
        )  # fmt: skip
    if evidence.familiarity < _LEAST_FAMILIARITY:
        yield "unfamiliar", (
            "The target's images resemble those of no source. They may show other things."
        )  # fmt: skip
    agreement = _agreement(*evidence.predictions)
    if _kappa(*evidence.predictions) < _LEAST_KAPPA and agreement < 0.9:
        yield "negative_transfer/disagreement", (
            f"The two models agree on only {agreement:.0%} of the target, little more than by "
            "chance. One at least is often wrong, and adapting may have done harm."
        )  # fmt: skip


def _harms(evidence: Evidence, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Signs that the adapted model is the worse one."""
    before, after = (np.bincount(own, minlength=len(classes)) for own in evidence.predictions)
    if has_collapsed(evidence.predictions[1], before / before.sum()):
        yield "collapse/adapted", (
            f"The adapted model has collapsed onto about {classes_in_use(after):.1f} classes, "
            f"where source-only uses {classes_in_use(before):.1f}."
        )  # fmt: skip
    # Only a move away from the sources' share counts: undoing a bias is what adapting is for.
    expected = evidence.class_shares * before.sum()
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


def _cautions(evidence: Evidence, classes: Sequence[str], chosen: int) -> Iterator[tuple[str, str]]:
    counts = np.bincount(own := evidence.predictions[chosen], minlength=len(classes))
    if has_collapsed(own, evidence.class_shares):
        commonest = f"{counts.max() / len(own):.0%} of the target '{classes[int(counts.argmax())]}'"
        found = [np.bincount(each, minlength=len(classes)) > 0 for each in evidence.predictions]
        if _kappa(*evidence.predictions) > 0.8 and (found[0] & found[1]).sum() > 1:
            yield "unbalanced", (
                f"Both models call about {commonest}, and agree on the other images. The target "
                "seems far less balanced than the sources."
            )  # fmt: skip
        else:
            yield "collapse", (
                f"The predictions have collapsed onto few classes: the model calls {commonest}."
            )  # fmt: skip
    elif len(absent := np.flatnonzero(counts == 0)):
        names = ", ".join(f"'{classes[n]}'" for n in absent[:5]) + ", …" * (len(absent) > 5)
        yield "absent_classes", f"The model finds no target image of {names}."


def _estimate(evidence: Evidence, model: str, is_uncertain: bool) -> dict[str, Any]:
    """Where both candidates agree, they are taken to be as often right as on the sources."""
    agreement, (first, second, labels) = _agreement(*evidence.predictions), evidence.held_out
    right = (first == labels)[first == second]
    trust = (right.sum() + 0.5) / (len(right) + 1)
    noise = 2 * np.sqrt(trust * (1 - trust) / (len(right) + 1))
    in_dispute = _RIGHT_IN_DISPUTE if model == ADAPTED else 1 - _RIGHT_IN_DISPUTE
    accuracy = agreement * trust + (1 - agreement) * in_dispute * trust
    reach = _MARGIN + noise + (1 - agreement) / 2
    return {
        "is_estimate": True,
        "accuracy": float(accuracy / 2 if is_uncertain else accuracy),
        "low": 0.0 if is_uncertain else float(max(0, accuracy - reach)),
        "high": float(min(1, accuracy + reach)),
        "note": "An estimate, made without target labels. It cannot see mistakes that both "
        "models make, such as on a class that no source has.",
    }


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    return float((first == second).mean())


def _kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's kappa. It is undefined if both name one class throughout, which counts as chance."""
    with warnings.catch_warnings(action="ignore"):
        return float(np.nan_to_num(cohen_kappa_score(first, second)))
