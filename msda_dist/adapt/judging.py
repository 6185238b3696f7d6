"""The verdict on a candidate from evidence that holds no target label."""

import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sklearn.metrics import cohen_kappa_score

from msda_dist.adapt.choosing import negative_transfer_checks
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.folder import RUNS, SOURCE_ONLY_RUN
from msda_dist.adapt.status import Finding, with_skill
from msda_dist.adapt.verdict import Concern, Estimate, Signs, SiteVerdict, Verdict
from msda_dist.features.options import LARGE_SHIFT
from msda_dist.progress import first_few
from msda_dist.runs.collapse import has_collapsed
from msda_dist.serving.card import NEEDS_LABELS, READY
from msda_dist.stages.linear_probe import Plain

_MIN_FAMILIARITY, _MIN_AGREEMENT_WITH_NAMES = 0.5, 0.7
_MIN_ESTIMATE = 0.8
"""A lower estimate is too often far off to be relied on."""
_MIN_MARGIN = 0.05
_VANISHING_SHARE, _MIN_EXPECTED_IMAGES = 0.25, 5
"""A class is vanishing if it gets under this part of its prior, which promises so many images."""
_MAX_VANISHED = 0.1
_AMBIGUITY = (
    "Either the class mix has changed or the model is biased, and only labels can tell which."
)


def judge(
    evidence: Evidence, classes: Sequence[str], candidate: str, why: list[str], chances: np.ndarray
) -> Verdict:
    """`why` says how the candidate was chosen, and `chances` how likely each answer is right."""
    accuracy = float(chances.mean().clip(0, 1))
    doubts = [
        *_doubts_about_the_data(evidence),
        *_doubts_about_class_shares(evidence, classes, candidate),
        *_doubts_about_agreement(evidence, candidate, accuracy),
    ]
    findings = [Finding(NEEDS_LABELS, doubt.text) for doubt in doubts]
    trust = (
        f"By its confidence and any other networks' opinions, about {accuracy:.0%} of its "
        "predictions are right, and its class shares are near the sources'."
    )
    concerns = [*doubts, *_absent_classes(evidence, classes, candidate)]
    if candidate == SOURCE_ONLY_RUN:
        concerns += negative_transfer_checks(evidence, classes)
    one_run, other_run = (evidence.predictions[name] for name in RUNS)
    signs = Signs(
        support=evidence.support(candidate),
        distance_of_class_shares=evidence.shift(candidate),
        unexplained_by_any_mix=evidence.target.bias,
        clustering=evidence.target.sources.clustering,
        familiarity=evidence.familiarity,
        agreement_with_names=evidence.agreement_with_names(candidate),
        agreement=float((one_run == other_run).mean()),
        agreement_beyond_chance=_kappa(one_run, other_run),
    )
    estimate = _estimate(evidence, candidate, accuracy, doubts)
    return Verdict(candidate, why, findings or [Finding(READY, trust)], concerns, estimate, signs)


def judge_sites(
    evidence: Evidence,
    classes: Sequence[str],
    candidate: str,
    sites: Mapping[str, np.ndarray],
    rows: np.ndarray,
    chances: np.ndarray,
) -> dict[str, SiteVerdict]:
    """`sites` has flags for all the target's images, of which `evidence` has these `rows`."""
    found = {}
    for name, flags in sites.items():
        if flags[rows].any():
            alone = judge(
                evidence.of_site(flags[rows]), classes, candidate, [], chances[flags[rows]]
            )
            found[name] = SiteVerdict(
                int(flags.sum()), alone.findings, alone.estimate, None, alone.status != READY
            )
    return found


def _doubts_about_the_data(evidence: Evidence) -> Iterator[Concern]:
    recall = evidence.recalls.mean()
    if recall < with_skill(1 / len(evidence.recalls)):
        yield Concern(
            "undertrained",
            f"Source-only gets just {recall:.0%} of each class of its own training images right. "
            "Allow more time, or check the labels.",
        )
    if evidence.familiarity < _MIN_FAMILIARITY:
        text = "The target's images resemble those of no source. They may show other things."
        yield Concern("unfamiliar", text)


def _doubts_about_class_shares(
    evidence: Evidence, classes: Sequence[str], candidate: str
) -> Iterator[Concern]:
    predictions, prior = evidence.predictions[candidate], evidence.class_prior

    def excess(model: str) -> str:
        label = int(np.argmax(evidence.shares(model) - prior))
        who = "The model" if model == candidate else "A classifier of the sources"
        return (
            f"{who} calls {evidence.shares(model)[label]:.0%} of the target '{classes[label]}', "
            f"where the sources have {prior[label]:.0%}. {_AMBIGUITY}"
        )

    # Centring makes a probe's shares look like the sources', so the plain probe is asked too.
    most_shifted = (
        candidate if candidate in RUNS else max(candidate, Plain.name, key=evidence.shift)
    )
    sampling_noise = np.sqrt(len(classes) / len(predictions))
    if evidence.shift(most_shifted) > max(LARGE_SHIFT, sampling_noise):
        yield Concern("class_shares", excess(most_shifted))
    elif has_collapsed(predictions, prior):
        yield Concern("collapse", excess(candidate))
    else:  # All our classifiers can take one class for another, and so confirm each other.
        shares, is_expected = (
            evidence.shares(candidate),
            prior * len(predictions) >= _MIN_EXPECTED_IMAGES,
        )
        lacking = (prior - shares) * (is_expected & (shares < _VANISHING_SHARE * prior))
        if lacking.sum() > _MAX_VANISHED:
            label = int(lacking.argmax())
            yield Concern(
                "class_shares",
                f"The model calls only {shares[label]:.0%} of the target '{classes[label]}', where "
                f"the sources have {prior[label]:.0%}. {_AMBIGUITY}",
            )


def _doubts_about_agreement(
    evidence: Evidence, candidate: str, accuracy: float
) -> Iterator[Concern]:
    agreement = evidence.agreement_with_names(candidate)
    on_sources = evidence.target.sources.zero_shot_accuracy
    if agreement is not None and agreement < _MIN_AGREEMENT_WITH_NAMES * on_sources:
        yield Concern(
            "negative_transfer",
            f"The classes' names alone get {on_sources:.0%} of the sources right, and agree with "
            f"the model on only {agreement:.0%} of the target.",
        )
    if accuracy < _MIN_ESTIMATE:
        yield Concern(
            "low_estimate",
            f"By its confidence and any other networks' opinions, only about {accuracy:.0%} of its "
            "predictions are right.",
        )


def _absent_classes(
    evidence: Evidence, classes: Sequence[str], candidate: str
) -> Iterator[Concern]:
    counts = zip(classes, evidence.counts(candidate), strict=True)
    if absent := [f"'{name}'" for name, count in counts if not count]:
        yield Concern("absent_classes", f"The model finds no target image of {first_few(absent)}.")


def _estimate(
    evidence: Evidence, candidate: str, accuracy: float, doubts: Sequence[Concern]
) -> Estimate:
    margin = _MIN_MARGIN + (1 - accuracy)
    low = accuracy - margin
    if doubts:
        # If the model is biased, the images that moved its shares are errors too. Up to half of
        # them may be in the margin already.
        shift = evidence.shift(candidate)
        low -= shift - min(shift / 2, margin)
    if any(doubt.kind in ("undertrained", "unfamiliar") for doubt in doubts):
        low = 0
    return Estimate(accuracy, max(0.0, low), min(1.0, accuracy + margin))


def _kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's kappa. It is undefined if both name one class throughout, which counts as chance."""
    with warnings.catch_warnings(action="ignore"):
        return float(np.nan_to_num(cohen_kappa_score(first, second)))
