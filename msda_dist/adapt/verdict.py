"""The verdict on a model, from evidence that holds no target label."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import cohen_kappa_score

from msda_dist.adapt.candidates import ZERO_SHOT
from msda_dist.adapt.choosing import harms
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.folder import ADAPTED, RUNS, SOURCE_ONLY
from msda_dist.features.linear import shares_of
from msda_dist.features.target import FAR, PLAIN, total_variation
from msda_dist.runs.collapse import has_collapsed

UNCERTAIN = "uncertain"
ASK = "Label the sample to find out whether the model can be used."
UNMEASURED = "Too little of the sample is labelled there to measure this model."

Verdict = dict[str, Any]
"""The content of `verdict.json`."""

_LEAST_FAMILIARITY, _LEAST_SKILL, _LEAST_SUPPORT = 0.5, 0.3, 0.7
_RIGHT_IN_DISPUTE = 0.6
"""A fine-tuned network has learnt features that the other classifiers lack."""
_MARGIN = 0.05
_VANISHING, _LEAST_EXPECTED, _MOST_LACKING = 0.25, 5, 0.1


def kind_of(candidate: str) -> str:
    """Whether a candidate has seen the target, in the words of `verdict` and `model`."""
    return SOURCE_ONLY if candidate in (SOURCE_ONLY, PLAIN, ZERO_SHOT) else ADAPTED


def further_warnings(verdict: Verdict) -> list[str]:
    return [each["text"] for each in verdict["warnings"] if each["text"] not in verdict["reasons"]]


def without_figures(verdict: Verdict) -> Verdict:
    """For another model than the one that was judged, which none of these figures describe."""
    of_the_model = "support", "distance_of_class_shares", "agreement_with_names"
    verdict = verdict | {"estimate": None, "signs": verdict["signs"] | dict.fromkeys(of_the_model)}
    if "sites" in verdict:
        unmeasured = {"verdict": UNCERTAIN, "estimate": None, "reasons": [UNMEASURED]}
        verdict["sites"] = {name: site | unmeasured for name, site in verdict["sites"].items()}
    return verdict


def judge(evidence: Evidence, classes: Sequence[str], candidate: str, why: list[str]) -> Verdict:
    """`why` says how the candidate was chosen."""
    support = float(evidence.site.support(evidence.predictions(candidate)).mean())
    doubts = dict(_doubts(evidence, classes, candidate, support))
    cautions = dict(_absent(evidence.predictions(candidate), classes))
    cautions |= dict(harms(evidence, classes)) if candidate == SOURCE_ONLY else {}
    trust = (
        f"Other classifiers and similar images bear out {support:.0%} of its predictions, and its "
        "class shares are near the sources'."
    )
    runs = [evidence.of_runs[name] for name in RUNS if name in evidence.of_runs]
    return {
        "verdict": UNCERTAIN if doubts else kind_of(candidate),
        "model": kind_of(candidate),
        "candidate": candidate,
        "reasons": [*doubts.values(), ASK] if doubts else [trust],
        "chosen_because": why,
        "warnings": [
            {"kind": name.partition("/")[0], "text": text}
            for name, text in (doubts | cautions).items()
        ],
        "estimate": _estimate(evidence, candidate, support, doubts),
        "signs": {
            "support": support,
            "distance_of_class_shares": _distance(evidence, candidate),
            "unexplained_by_any_mix": evidence.site.unexplained,
            "clustering": evidence.site.sources.clustering,
            "familiarity": evidence.familiarity,
            "agreement_with_names": evidence.agreement_with_names(candidate),
            "agreement": float((runs[0] == runs[-1]).mean()),
            "agreement_beyond_chance": _kappa(runs[0], runs[-1]),
        },
    }


def _doubts(
    evidence: Evidence, classes: Sequence[str], candidate: str, support: float
) -> Iterator[tuple[str, str]]:
    site, own, chance = evidence.site, evidence.predictions(candidate), 1 / len(classes)
    if (recall := evidence.recalls.mean()) < chance + _LEAST_SKILL * (1 - chance):
        yield "undertrained", (
            f"Source-only gets just {recall:.0%} of each class of its own training images right. "
            "Allow more time, or check the labels."
        )  # fmt: skip
    if evidence.familiarity < _LEAST_FAMILIARITY:
        yield "unfamiliar", (
            "The target's images resemble those of no source. They may show other things."
        )  # fmt: skip
    # Centring makes a model's shares look like the sources', whatever the truth.
    witness = (
        candidate if candidate in RUNS else max(candidate, PLAIN, key=partial(_distance, evidence))
    )
    is_far = _distance(evidence, witness) > max(FAR, np.sqrt(len(classes) / len(own)))
    if is_far or has_collapsed(own, site.sources.shares):
        shares = shares_of(evidence.predictions(witness if is_far else candidate), len(classes))
        worst = int(np.argmax(shares - site.sources.shares))
        who = "A classifier of the sources" if is_far and witness != candidate else "The model"
        yield "class_shares" if is_far else "collapse", (
            f"{who} calls {shares[worst]:.0%} of the target '{classes[worst]}', where the sources "
            f"have {site.sources.shares[worst]:.0%}. Either the class mix has changed or the "
            "model is biased, and only labels can tell which."
        )  # fmt: skip
    elif lost := _nearly_lost(own, site.sources.shares):
        label, share = lost
        yield "class_shares", (
            f"The model calls only {share:.0%} of the target '{classes[label]}', where the sources "
            f"have {site.sources.shares[label]:.0%}. Either the class mix has changed or the model "
            "is biased, and only labels can tell which."
        )  # fmt: skip
    agreement, usual = evidence.agreement_with_names(candidate), site.sources.accuracy_of_names
    if agreement is not None and agreement < _LEAST_SUPPORT * usual:
        yield "negative_transfer/names", (
            f"The classes' names alone get {usual:.0%} of the sources right, and agree with the "
            f"model on only {agreement:.0%} of the target."
        )  # fmt: skip
    if support < _LEAST_SUPPORT:
        yield "negative_transfer/disagreement", (
            f"Other classifiers and similar images bear out only {support:.0%} of the model's "
            "predictions."
        )  # fmt: skip


def _nearly_lost(predictions: np.ndarray, expected: np.ndarray) -> tuple[int, float] | None:
    """The class that lacks most, and its share, if vanishing classes could hide many errors.

    All our classifiers can take one class for another, and so bear each other out.
    """
    shares = shares_of(predictions, len(expected))
    is_lost = (shares < _VANISHING * expected) & (expected * len(predictions) >= _LEAST_EXPECTED)
    lacking = (expected - shares) * is_lost
    label = int(lacking.argmax())
    return (label, float(shares[label])) if lacking.sum() > _MOST_LACKING else None


def _absent(predictions: np.ndarray, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    if len(absent := np.flatnonzero(shares_of(predictions, len(classes)) == 0)):
        names = ", ".join(f"'{classes[n]}'" for n in absent[:5]) + ", …" * (len(absent) > 5)
        yield "absent_classes", f"The model finds no target image of {names}."


def _estimate(
    evidence: Evidence, candidate: str, support: float, doubts: dict[str, str]
) -> dict[str, Any]:
    accuracy = support + (candidate == ADAPTED) * _RIGHT_IN_DISPUTE * (1 - support)
    reach = _MARGIN + (1 - support) / 2
    low = accuracy - reach
    if doubts:  # If the model is biased, the images that moved its shares are errors too.
        low -= _distance(evidence, candidate) / 2
    if doubts.keys() & {"undertrained", "unfamiliar"}:
        accuracy, low = accuracy / 2, 0
    return {
        "is_estimate": True,
        "accuracy": accuracy,
        "low": max(0.0, low),
        "high": min(1.0, max(accuracy, support) + reach),
        "note": "An estimate, made without target labels. It cannot see mistakes that all our "
        "classifiers make, such as on a class that no source has.",
    }


def _distance(evidence: Evidence, candidate: str) -> float:
    sources = evidence.site.sources
    return total_variation(
        shares_of(evidence.predictions(candidate), sources.classes), sources.shares
    )


def _kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's kappa. It is undefined if both name one class throughout, which counts as chance."""
    with warnings.catch_warnings(action="ignore"):
        return float(np.nan_to_num(cohen_kappa_score(first, second)))
