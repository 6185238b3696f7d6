"""What the user's labels do: they teach a model, measure it, and settle the verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from msda_dist.adapt.candidates import TAUGHT, Candidate, Candidates
from msda_dist.adapt.folder import ADAPTED, SOURCE_ONLY
from msda_dist.adapt.labelled_metrics import LabelledSample, Scores, is_better, scores
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.replacing import is_no_worse_on_picked, is_no_worse_on_sample
from msda_dist.adapt.sites import measure_sites
from msda_dist.adapt.status import Finding, against_baseline
from msda_dist.adapt.target import Target
from msda_dist.adapt.verdict import UNCERTAIN, Verdict, kind_of, without_figures
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY
from msda_dist.settings import Values

_ENOUGH = 50
_LEAST_MISSES, _MOST_NAMED = 3, 5
_MOST_CLASSES_IN_A_CONFUSION = 200
_ON_THE_MODEL = "class_shares", "collapse", "negative_transfer", "absent_classes"
"""The kinds of warning that were about the model without labels."""


@dataclass(frozen=True)
class Measurement:
    """The labels that measure a model: those of the randomly drawn images that are in no source."""

    labels: dict[int, int]
    """By the target's row."""
    sample: LabelledSample | None
    unseen: np.ndarray
    classes: Sequence[str]
    is_enough: bool
    """Whether so much of the sample is labelled that it cannot be a hand-picked part."""
    cannot_tell: int

    @classmethod
    def of(cls, target: Target, labels: Labels) -> "Measurement":
        unseen, drawn, answered = target.unseen, target.sample.measuring, labels.answered
        every = [row for row in target.images.rows_by_id.values() if unseen[row]]
        if answered.issuperset(every):
            drawn = every
        drawn = [row for row in drawn if unseen[row]]
        known = {row: labels.by_row[row] for row in drawn if row in labels.by_row}
        places = np.cumsum(unseen) - 1
        among_unseen = {int(places[row]): label for row, label in known.items()}
        sample = LabelledSample(target.sample.strata[unseen], among_unseen) if known else None
        is_enough = bool(known) and len(known) >= min(_ENOUGH, len(drawn) / 2)
        cannot_tell = len(labels.cannot_tell.intersection(drawn))
        return cls(known, sample, unseen, target.classes, is_enough, cannot_tell)

    def scores(self, predictions: np.ndarray) -> Scores:
        assert self.sample
        return scores(self.sample, predictions[self.unseen], self.classes)

    def is_better(self, one: np.ndarray, other: np.ndarray) -> bool:
        assert self.sample
        return is_better(self.sample, one[self.unseen], other[self.unseen])


@dataclass(frozen=True)
class Outcome:
    chosen: Candidate
    verdict: Verdict
    scores: Scores | None
    is_enough: bool
    findings: list[Finding]
    """Each thing that bears on the verdict's status."""


def use_labels(verdict: Verdict, candidates: Candidates, labels: Labels, target: Target) -> Outcome:
    """`verdict` is the one that was made without labels."""
    classes, measurement = target.classes, Measurement.of(target, labels)
    old, was_confident = candidates.named(verdict["candidate"]), verdict["verdict"] != UNCERTAIN
    chosen, why = _choose(old, verdict, candidates, labels.by_row, measurement)
    measured = measurement.scores(chosen.held_out_predictions) if measurement.sample else None
    lost = list(_never_found(labels.by_row, chosen, old, measurement))

    findings = list(lost)
    if measured:
        findings.append(against_baseline(measured, measurement.is_enough, "your labels"))
    if not (measurement.is_enough or was_confident):
        findings.append(Finding(NEEDS_LABELS, _too_few(measured)))
    elif not measured and chosen is not old:
        findings.append(Finding(NEEDS_LABELS, _too_few(None)))
    elif not measured:
        findings.append(Finding(READY, verdict["reasons"][0]))
    notes = list(_on_the_sample(measurement, chosen.name == TAUGHT))

    before, warnings = verdict, verdict["warnings"]
    if chosen is not old or measurement.is_enough:
        warnings = [each for each in warnings if each["kind"] not in _ON_THE_MODEL]
    if chosen is not old:
        verdict = without_figures(verdict)
    verdict = verdict | {
        "model": kind_of(chosen.name),
        "candidate": chosen.name,
        "reasons": notes,
        "chosen_because": why,
        "warnings": [*({"kind": "never_found", "text": each.reason} for each in lost), *warnings],
        "measured": measured and _measured(measurement, candidates, chosen, before),
        "labels": {"given": len(labels.by_row), "trained_on": len(chosen.taught_on)},
    }
    if "sites" in verdict:
        sites = {name: flags & target.unseen for name, flags in target.sites.items()}
        predictions, strata = chosen.held_out_predictions, target.sample.strata
        verdict = measure_sites(verdict, predictions, measurement.labels, strata, sites, classes)
    return Outcome(chosen, verdict, measured, measurement.is_enough, findings)


def _choose(
    old: Candidate,
    verdict: Verdict,
    candidates: Candidates,
    labels: Mapping[int, int],
    measurement: Measurement,
) -> tuple[Candidate, list[str]]:
    """The model to export, and why. Each step replaces the one before only on evidence.

    The sample's labels teach first, and then all: picked labels can undo what fair ones gained.
    """
    chosen, why = old, list(verdict["chosen_because"])
    known = {row: label for row, label in labels.items() if label < len(measurement.classes)}
    of_sample = {row: label for row, label in known.items() if row in measurement.labels}
    is_split = measurement.is_enough and len(of_sample) < len(known)
    for attempt, lesson in enumerate(filter(None, [of_sample, known] if is_split else [known])):
        new = candidates.taught(old, lesson, attempt)
        now, before = new.held_out_predictions, chosen.held_out_predictions
        if measurement.is_enough:
            is_no_worse = is_no_worse_on_sample(measurement.scores(now), measurement.scores(before))
        else:
            is_no_worse = is_no_worse_on_picked(now, before, known, verdict["estimate"]["accuracy"])
        if is_no_worse:
            chosen = new
            why = [f"It learnt from the labels of {len(lesson):,} target images, and the sources."]
    if len(chosen.taught_on) < len(known):
        evidence = "did worse on the sample" if measurement.is_enough else "may be worse"
        advice = "" if measurement.is_enough else " Label the sample, to compare the two."
        why.append(
            f"A model that learnt from all your {len(known):,} labels {evidence}, so it was not "
            f"exported. The labels are kept.{advice}"
        )
    if not measurement.is_enough:
        return chosen, why
    rivals = [
        rival
        for rival in map(candidates.named, candidates.names)
        if measurement.is_better(rival.predictions, chosen.held_out_predictions)
        and is_no_worse_on_sample(
            measurement.scores(rival.predictions), measurement.scores(chosen.held_out_predictions)
        )
    ]
    if rivals:
        best = max(rivals, key=lambda rival: measurement.scores(rival.predictions).macro_f1)
        return best, ["The labels show it to be clearly the best."]
    return chosen, why


def _never_found(
    labels: Mapping[int, int], chosen: Candidate, old: Candidate, measurement: Measurement
) -> Iterator[Finding]:
    """A few misses prove nothing if they were picked, or the model finds the class elsewhere."""
    rows, truth = np.array(list(labels)), np.array(list(labels.values()))

    def counts(found: np.ndarray | Sequence[int]) -> np.ndarray:
        size = len(measurement.classes)
        return np.bincount(np.asarray(found, int), minlength=size + 1)[:size]

    given = counts(truth)
    is_nowhere_else = counts(np.delete(chosen.predictions, rows)) == 0
    is_proof = is_nowhere_else.copy()
    if measurement.is_enough:
        is_proof |= counts(list(measurement.labels.values())) >= _LEAST_MISSES
    found, found_held_out, found_before = (
        counts(truth[predictions[rows] == truth])
        for predictions in (chosen.predictions, chosen.held_out_predictions, old.predictions)
    )
    is_lost = (found == 0) | (is_nowhere_else & (found_before == 0))
    missed = np.flatnonzero(is_proof & (given > 0) & (found_held_out == 0)).tolist()
    for label in sorted(missed, key=lambda label: not is_lost[label])[:_MOST_NAMED]:
        images = f"{given[label]:,} labelled image(s) of '{measurement.classes[label]}'"
        fault = f"finds none of the {images}"
        if found[label]:
            fault = f"has learnt the {images}, but finds none of them unless it has learnt it"
        so = "it cannot be used for that class" if is_lost[label] else "it may miss new ones"
        status = NOT_USABLE if is_lost[label] else NEEDS_LABELS
        yield Finding(status, f"The model {fault}, so {so}. Label more of them.")


def _measured(
    measurement: Measurement, candidates: Candidates, chosen: Candidate, before: Verdict
) -> Values:
    """`source_only` and `adapted` hold the exported model's scores if it is of that kind."""
    predictions = {name: candidates.named(name).predictions for name in candidates.names}
    predictions[chosen.name] = chosen.held_out_predictions
    each = {name: measurement.scores(predicted) for name, predicted in predictions.items()}
    kinds = {SOURCE_ONLY: SOURCE_ONLY, ADAPTED: ADAPTED, before["model"]: before["candidate"]}
    kinds[kind_of(chosen.name)] = chosen.name
    first, second = (predictions[kinds[kind]] for kind in (SOURCE_ONLY, ADAPTED))
    return {
        "labelled": len(measurement.labels),
        "is_enough": measurement.is_enough,
        "is_close": not (
            measurement.is_better(first, second) or measurement.is_better(second, first)
        ),
        **{kind: each[name].as_json() for kind, name in kinds.items()},
        "candidates": {name: found.summary() for name, found in each.items()},
        "confusion": _confusion(measurement, chosen.held_out_predictions),
    }


def _confusion(measurement: Measurement, predictions: np.ndarray) -> list[list[int]] | None:
    if (size := len(measurement.classes)) > _MOST_CLASSES_IN_A_CONFUSION:
        return None
    counts, labels = np.zeros((size + 1, size), int), measurement.labels
    np.add.at(counts, (np.array(list(labels.values())), predictions[list(labels)]), 1)
    return counts.tolist()


def _too_few(measured: Scores | None) -> str:
    if measured:
        return "Too little of the sample is labelled to settle the doubts that there were before."
    return "Only the sample's labels can measure the model, and it has none yet."


def _on_the_sample(measurement: Measurement, is_taught: bool) -> Iterator[str]:
    if not (count := len(measurement.labels)):
        return
    how = ", each by a model that had not learnt from it" if is_taught else ""
    yield f"It was measured on {count:,} labelled images of the sample{how}."
    if not measurement.is_enough:
        yield "Those are few, and the figures mislead if you picked them, as by their mistakes."
    if measurement.cannot_tell:
        yield (
            f"The {measurement.cannot_tell:,} that you could not tell are left out, so the figures "
            "hold only for images that can be told."
        )
