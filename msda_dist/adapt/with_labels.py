"""What the user's labels do: they train a few-shot head, choose the model, and measure it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from msda_dist.adapt.candidates import Candidate, Candidates, has_seen_the_target
from msda_dist.adapt.folder import ADAPTED_RUN, FINE_TUNED, SOURCE_ONLY_RUN
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.rehearsal import paired_gain
from msda_dist.adapt.replacing import is_no_worse_on_picked, is_no_worse_on_sample
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.shrinking import Shrinking
from msda_dist.adapt.status import Finding, against_baseline
from msda_dist.adapt.target import Target
from msda_dist.adapt.thresholds import with_thresholds
from msda_dist.adapt.verdict import Concern, Measured, SiteVerdict, Verdict
from msda_dist.progress import first_few
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY

_ENOUGH_LABELS_OF_A_SITE = 20
_MIN_MISSES, _MAX_CLASSES_NAMED = 3, 5
_MAX_CLASSES_IN_A_CONFUSION = 200
_LABELS_TO_SEE_A_GAIN, _GOOD, _MIN_GAIN, _AUROC_TIE = 80, 0.9, 0.02, 0.005
_ABOUT_THE_DATA = "undertrained", "short_of_time", "unfamiliar"
"""The kinds of warning that still hold once labels have measured or replaced the model."""


def use_labels(
    before: Verdict,
    candidates: Candidates,
    labels: Labels,
    target: Target,
    required: Sequence[Requirement],
    shrinking: Shrinking,
) -> tuple[Candidate, Verdict]:
    """The model to export, and the verdict on it. `before` is the verdict without labels."""
    measurement, old = Measurement.of(target, labels), candidates.named(before.candidate)
    wanted = [r.class_name for r in required if r.metric == "recall" and r.class_name]
    if target.new_classes:
        chosen, why, learners = _learn_new_classes(old, candidates, labels.by_row, target)
    else:
        chosen, why, learners = _best_with_labels(before, candidates, labels, measurement, wanted)
    is_the_same, chosen = chosen is old, shrinking.fitted(chosen)
    chosen, thresholds = with_thresholds(chosen, required, measurement)
    is_the_same = is_the_same and not thresholds
    measured = (
        _measure(measurement, candidates, chosen, old, learners) if measurement.labels else None
    )

    never_found = list(_never_found(labels.by_row, chosen, old, measurement))
    findings = list(never_found)
    if measured:
        scores = measured.candidates[chosen.name]
        findings.append(against_baseline(scores, measurement.is_enough, "your labels"))
        if not measurement.is_enough and before.status != READY:
            text = (
                "Too little of the sample is labelled to settle the doubts that there were before."
            )
            findings.append(Finding(NEEDS_LABELS, text))
    elif is_the_same and before.status == READY:
        findings += before.findings
    else:
        text = "Only the sample's labels can measure the model, and it has none yet."
        findings.append(Finding(NEEDS_LABELS, text))

    verdict = before if is_the_same else _without_figures(before)
    concerns = verdict.warnings
    if not is_the_same or measurement.is_enough:
        concerns = [concern for concern in concerns if concern.kind in _ABOUT_THE_DATA]
    concerns = [*concerns, *_labels_do_not_help(old, learners, measurement, candidates)]
    return chosen, replace(
        verdict,
        candidate=chosen.name,
        chosen_because=why,
        findings=findings,
        warnings=[*(Concern("never_found", found.reason) for found in never_found), *concerns],
        sites={n: _measure_site(n, site, chosen, measurement) for n, site in verdict.sites.items()},
        measured=measured,
        thresholds=thresholds,
        notes_on_labels=list(_notes(measurement, is_taught=bool(chosen.out_of_fold))),
        labels_given=len(labels.by_row),
        labels_trained_on=len(chosen.out_of_fold),
    )


def _best_with_labels(
    before: Verdict,
    candidates: Candidates,
    labels: Labels,
    measurement: Measurement,
    wanted: Sequence[str],
) -> tuple[Candidate, list[str], list[Candidate]]:
    """The candidate to keep, the reasons, and every one that was fitted to labels."""
    old = candidates.named(before.candidate)
    chosen, why, learners = _learn_if_no_worse(
        old, before, candidates, labels.by_row, measurement, wanted
    )
    if FINE_TUNED in candidates.runs:
        learners.append(fine_tuned := candidates.named(FINE_TUNED))
        if not is_no_worse(chosen, fine_tuned, measurement, wanted):
            chosen = fine_tuned
            why = [
                f"The network was fine-tuned on the labels of {len(chosen.out_of_fold):,} target "
                "images, which did better in cross-validation than a new classifier alone."
            ]
    if measurement.is_enough and (rival := _clearly_better(chosen, candidates, measurement)):
        chosen, why = rival, ["The labels show it to be clearly the best."]
    return chosen, why, learners


def _learn_new_classes(
    old: Candidate, candidates: Candidates, labels: Mapping[int, int], target: Target
) -> tuple[Candidate, list[str], list[Candidate]]:
    """No other candidate has those classes, so there is nothing to choose."""
    known = {row: label for row, label in labels.items() if label < len(target.classes)}
    taught = candidates.taught(old, known, target.new_classes)
    names = first_few([f"'{name}'" for name in target.new_classes])
    return taught, [f"It learnt from {len(known):,} of your labels, which add {names}."], [taught]


def _learn_if_no_worse(
    old: Candidate,
    verdict: Verdict,
    candidates: Candidates,
    labels: Mapping[int, int],
    measurement: Measurement,
    wanted: Sequence[str],
) -> tuple[Candidate, list[str], list[Candidate]]:
    """The candidate to keep, the reasons, and every one that was fitted to labels.

    The sample's labels are tried first, and then all: picked ones can undo what it gained.
    """
    assert verdict.estimate
    chosen, why, learners = old, list(verdict.chosen_because), []
    known = {row: label for row, label in labels.items() if label < len(measurement.target.classes)}
    of_sample = {row: label for row, label in known.items() if row in measurement.labels}
    has_both = measurement.is_enough and len(of_sample) < len(known)
    for tried in filter(None, [of_sample, known] if has_both else [known]):
        learners.append(taught := candidates.taught(old, tried))
        now, before = taught.fair_predictions, chosen.fair_predictions
        if measurement.is_enough:
            is_safe = is_no_worse(taught, chosen, measurement, wanted)
        else:
            is_safe = is_no_worse_on_picked(now, before, known, verdict.estimate.accuracy)
        if is_safe:
            chosen = taught
            why = [f"It learnt from the labels of {len(tried):,} target images, and the sources."]
    if len(chosen.out_of_fold) < len(known):
        evidence = "did worse on the sample" if measurement.is_enough else "may be worse"
        advice = "" if measurement.is_enough else " Label the sample, to compare the two."
        why.append(
            f"A model that learnt from all your {len(known):,} labels {evidence}, so it was not "
            f"exported. The labels are kept.{advice}"
        )
    return chosen, why, learners


def is_no_worse(
    new: Candidate, old: Candidate, measurement: Measurement, wanted: Sequence[str]
) -> bool:
    """On the sample. The `wanted` classes get thresholds later, so their ranking is what counts."""
    if wanted and (areas := [_mean_auroc(c, measurement, wanted) for c in (new, old)])[0]:
        return areas[0] >= areas[1] - _AUROC_TIE
    return is_no_worse_on_sample(*(measurement.scores(c.fair_predictions) for c in (new, old)))


def _mean_auroc(candidate: Candidate, measurement: Measurement, classes: Sequence[str]) -> float:
    """Over those of the classes that have labels, and 0 if none has."""
    rankings = measurement.rankings(candidate)
    areas = [rankings[name].auroc.value for name in classes if name in rankings]
    return fmean(areas) if areas else 0


def _labels_do_not_help(
    old: Candidate, learners: Sequence[Candidate], measurement: Measurement, candidates: Candidates
) -> Iterator[Concern]:
    """A model is weak, and no way of learning from the labels has made it any better."""
    if not learners or len(measurement.labels) < _LABELS_TO_SEE_A_GAIN:
        return

    def figures(candidate: Candidate) -> tuple[float, float]:
        balanced = measurement.scores(candidate.fair_predictions).balanced_accuracy
        area = _mean_auroc(candidate, measurement, measurement.target.classes)
        return balanced.value if balanced else 0, area

    def least_gain(learner: Candidate) -> float:
        """A gain within its standard error may be luck."""
        rows, labels = list(measurement.labels), np.array(list(measurement.labels.values()))
        pair = learner.fair_predictions[rows], old.fair_predictions[rows]
        return max(_MIN_GAIN, paired_gain(*pair, labels, np.array(rows))[1])

    (balanced, area), of_learners = figures(old), np.array(list(map(figures, learners)))
    chance = 1 / len(set(measurement.labels.values())), 0.5  # Rising to this is no gain.
    gains = (of_learners - np.maximum((balanced, area), chance)).max(1)
    # An AUROC this high has no room to gain, and shows that the features do tell the classes apart.
    is_good = balanced >= _GOOD or area > 1 - _MIN_GAIN
    if is_good or (gains > list(map(least_gain, learners))).any():
        return
    ways = "a new classifier"
    if FINE_TUNED in candidates.runs:
        ways += " or by fine-tuning"
    yield Concern(
        "labels_do_not_help",
        f"Learning from your labels, by {ways}, took the mean AUROC from {area:.2f} to "
        f"{of_learners[:, 1].max():.2f}. More labels will measure the model better, and are "
        "unlikely to improve it. What might: a larger --minutes; tighter crops or --gentle, if the "
        "classes differ in small details; labelled images from a site like this one; or a check "
        "of the labels.",
    )


def _clearly_better(
    chosen: Candidate, candidates: Candidates, measurement: Measurement
) -> Candidate | None:
    """The best of the candidates that the labels show to be better than `chosen`, if any is."""
    bar = measurement.scores(chosen.fair_predictions)
    rivals = [
        rival
        for rival in map(candidates.named, candidates.names)
        if measurement.is_better(rival.predictions, chosen.fair_predictions)
        and is_no_worse_on_sample(measurement.scores(rival.predictions), bar)
    ]
    return max(rivals, key=lambda r: measurement.scores(r.predictions).macro_f1, default=None)


def _without_figures(verdict: Verdict) -> Verdict:
    """A figure belongs to the model that it was measured on, so a new model has none."""
    reason = "Too little of the sample is labelled there to measure this model."
    unmeasured = [Finding(NEEDS_LABELS, reason)]
    return replace(
        verdict,
        estimate=None,
        signs=replace(
            verdict.signs, support=None, distance_of_class_shares=None, agreement_with_names=None
        ),
        sites={n: SiteVerdict(site.images, unmeasured, None) for n, site in verdict.sites.items()},
    )


def _never_found(
    labels: Mapping[int, int], chosen: Candidate, old: Candidate, measurement: Measurement
) -> Iterator[Finding]:
    """Findings on labelled classes that the model never gets right.

    A few misses prove nothing if they were picked, or if the model finds the class elsewhere.
    """
    rows, truth = np.array(list(labels)), np.array(list(labels.values()))
    classes = measurement.target.classes

    def counts(found: np.ndarray | Sequence[int]) -> np.ndarray:
        return np.bincount(np.asarray(found, int), minlength=len(classes) + 1)[: len(classes)]

    given = counts(truth)
    is_nowhere_else = counts(np.delete(chosen.predictions, rows)) == 0
    is_proof = is_nowhere_else.copy()
    if measurement.is_enough:
        is_proof |= counts(list(measurement.labels.values())) >= _MIN_MISSES
    found, found_fairly, found_before = (
        counts(truth[predictions[rows] == truth])
        for predictions in (chosen.predictions, chosen.fair_predictions, old.predictions)
    )
    is_lost = (found == 0) | (is_nowhere_else & (found_before == 0))
    missed = np.flatnonzero(is_proof & (given > 0) & (found_fairly == 0)).tolist()
    for label in sorted(missed, key=lambda label: not is_lost[label])[:_MAX_CLASSES_NAMED]:
        images = f"{given[label]:,} labelled image(s) of '{classes[label]}'"
        fault = f"finds none of the {images}"
        if found[label]:
            fault = f"has learnt the {images}, but finds none of them unless it has learnt it"
        so = "it cannot be used for that class" if is_lost[label] else "it may miss new ones"
        status = NOT_USABLE if is_lost[label] else NEEDS_LABELS
        yield Finding(status, f"The model {fault}, so {so}. Label more of them.")


def _measure(
    measurement: Measurement,
    candidates: Candidates,
    chosen: Candidate,
    old: Candidate,
    learners: Sequence[Candidate],
) -> Measured:
    predictions = {name: candidates.named(name).predictions for name in candidates.names}
    predictions |= {candidate.name: candidate.fair_predictions for candidate in (*learners, chosen)}
    by_preference = chosen.name, old.name, SOURCE_ONLY_RUN, ADAPTED_RUN
    without = next(name for name in by_preference if not has_seen_the_target(name))
    with_target = next(filter(has_seen_the_target, by_preference))
    pair = predictions[without], predictions[with_target]
    return Measured(
        measurement.is_enough,
        {name: measurement.scores(classes) for name, classes in predictions.items()},
        without,
        with_target,
        is_close=not (measurement.is_better(*pair) or measurement.is_better(*pair[::-1])),
        confusion=_confusion(measurement, chosen.fair_predictions),
        rankings=measurement.rankings(chosen),
    )


def _confusion(measurement: Measurement, predictions: np.ndarray) -> list[list[int]] | None:
    """Its last row has the images that are labelled `other`."""
    size, labels = len(measurement.target.classes), measurement.labels
    if size > _MAX_CLASSES_IN_A_CONFUSION:
        return None
    counts = np.zeros((size + 1, size), int)
    np.add.at(counts, (np.array(list(labels.values())), predictions[list(labels)]), 1)
    return counts.tolist()


def _measure_site(
    name: str, site: SiteVerdict, chosen: Candidate, measurement: Measurement
) -> SiteVerdict:
    flags = measurement.target.sites[name] & measurement.target.unseen
    if not (count := int(flags[list(measurement.labels)].sum())):
        return site
    scores = measurement.scores(chosen.fair_predictions, flags)
    if count < min(_ENOUGH_LABELS_OF_A_SITE, flags.sum() / 2):
        return replace(site, measured=scores)
    finding = against_baseline(scores, True, f"its {count:,} labels")
    return SiteVerdict(site.images, [finding], site.estimate, scores)


def _notes(measurement: Measurement, is_taught: bool) -> Iterator[str]:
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
