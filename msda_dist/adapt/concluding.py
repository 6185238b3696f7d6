"""From the finished runs and any labels to the model, its predictions, the verdict and pages."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from msda_dist.adapt import folder
from msda_dist.adapt.auditing import audit_round
from msda_dist.adapt.by_group import results_by_group
from msda_dist.adapt.candidates import Candidate, Candidates
from msda_dist.adapt.exporting import export_candidate, with_last_stages
from msda_dist.adapt.folder import ADAPTED_RUN, SOURCE_ONLY_RUN
from msda_dist.adapt.labelling_page import write_labelling_page
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.new_classes import with_statistics_of_new_classes
from msda_dist.adapt.outcome import Background, Outcome
from msda_dist.adapt.preparing import Request
from msda_dist.adapt.replanning import budget_minutes
from msda_dist.adapt.report import remove_report, report
from msda_dist.adapt.sample import strata_of
from msda_dist.adapt.settling import settle
from msda_dist.adapt.setup import Say, Setup
from msda_dist.adapt.shrinking import Shrinking
from msda_dist.adapt.target import Target
from msda_dist.adapt.trained_runs import TrainedRun
from msda_dist.adapt.verdict import Verdict
from msda_dist.adapt.with_labels import use_labels
from msda_dist.adapt.without_labels import verdict_without_labels
from msda_dist.adapt.witnesses import Witnesses
from msda_dist.engine.evaluation import coverage_on_sources
from msda_dist.errors import InputError
from msda_dist.features.active_learning import select_by_margin
from msda_dist.progress import track, waiting
from msda_dist.runs.coverage import Coverage
from msda_dist.runs.folder import RESULT, RunFolder
from msda_dist.serving.card import NEEDS_LABELS
from msda_dist.serving.explaining import Explanation, explain_stored, few_of_each_class
from msda_dist.serving.loading import LoadedModel
from msda_dist.stages.linear_probe import Auto, Centred, Plain

_RIVALS = {ADAPTED_RUN: SOURCE_ONLY_RUN, SOURCE_ONLY_RUN: ADAPTED_RUN, Plain.name: Centred.name}
"""The sample favours images on which a candidate and its rival differ. Any other's is `plain`."""


def conclude(request: Request, setup: Setup, runs: Mapping[str, TrainedRun], say: Say) -> Verdict:
    target, config = Target(setup), setup.config(SOURCE_ONLY_RUN)
    labels = Labels.stored(target.sample, target.classes)
    audited = audit_round(setup, runs[SOURCE_ONLY_RUN], target, labels, request.next_command)
    background = _background(setup, target, labels, audited, say)
    candidates = Candidates(runs, config, target.unseen)
    required = [requirement.for_classes(target.classes) for requirement in request.requirements]

    seconds = 3 + len(target.unseen) * len(target.classes) / 1e5
    if setup.stored.max_ms or setup.stored.max_mb:
        seconds += 60 * budget_minutes(setup)
    with waiting("Judging the model", seconds):
        verdict = verdict_without_labels(setup, target, candidates, may_be_pinned=not labels.by_row)
        chosen = candidates.named(verdict.candidate)
        _draw_sample(target, chosen, candidates)
        measurement = Measurement.of(target, labels)
        shrinking = Shrinking(setup, measurement, say)
        if labels.by_row:
            chosen, verdict = use_labels(verdict, candidates, labels, target, required, shrinking)
        else:
            chosen = shrinking.fitted(chosen)
        verdict = shrinking.with_student(verdict)
        # Noted before `settle` can lower the status, since more labels would outrank the sources.
        is_undecided = bool(verdict.measured) and verdict.status == NEEDS_LABELS
        verdict = settle(verdict, chosen, candidates, required)
        predictions = chosen.predictions, chosen.fair_predictions
        by_group = results_by_group(measurement, *predictions)
        verdict = replace(verdict, groups=by_group)

    if is_undecided or verdict.status == NEEDS_LABELS:
        _enlarge_finished_sample(target, labels, say)
    if request.more:
        taken = {*labels.answered, *(row for _, row in target.sample.present)}
        rows = _worth_labelling(candidates, chosen, target, taken, request.more)
        target.sample.add(rows, at_random=False)
        say(f"Added {len(rows):,} image(s) to the end of {setup.out / folder.SAMPLE}.")
    target.sample.save()
    write_labelling_page(target.sample, target.classes, target.examples(), request.next_command)

    if target.new_classes:
        chosen = with_statistics_of_new_classes(chosen, labels.by_row, config.stages.probe)
    chosen = with_last_stages(chosen, verdict, config, Witnesses.stored(setup.out))
    assert chosen.model.statistics
    outcome = Outcome(
        request,
        budget_minutes(setup),
        verdict,
        background,
        target,
        labels,
        chosen.predictions,
        chosen.fair_predictions,
        chosen.confidences(),
        chosen.model.statistics.classes.shares,
    )
    _write_results(chosen, outcome)
    report(replace(outcome, explanations=_explanations(outcome)), say)
    return verdict


def _background(
    setup: Setup, target: Target, labels: Labels, audited: list[str], say: Say
) -> Background:
    notes, copies = [], int((~target.unseen).sum())
    if labels.unused:
        notes.append(
            f"{labels.unused:,} label(s) are kept but not used: their image or class has gone."
        )
    if copies:
        notes.append(
            f"{copies:,} target image(s) are in a source, perhaps resized or saved again, and are "
            "left out of all figures."
        )
    for note in notes:
        say(f"Warning: {note}")
    held_out = {
        run: (RunFolder(setup.out / run).read(RESULT) or {})["validation"]["accuracy"]
        for run in folder.runs_in(setup.out)
    }
    return Background(
        target.name, setup.description, [*setup.notes, *notes], setup.read, held_out, audited
    )


def _draw_sample(target: Target, chosen: Candidate, candidates: Candidates) -> None:
    rival = candidates.named(_RIVALS.get(chosen.name, Plain.name))
    strata = strata_of(chosen.predictions, rival.predictions) * len(target.sites)
    target.sample.draw_from_new_images(
        strata + target.site_numbers, target.unseen, len(target.classes)
    )


def _enlarge_finished_sample(target: Target, labels: Labels, say: Say) -> None:
    if not labels.answered.issuperset(target.sample.measuring):
        return
    if count := target.sample.draw_more(target.unseen, len(target.classes)):
        say(f"The sample is labelled and does not settle it, so it has gained {count:,} image(s).")
    else:
        say(
            "Every target image is labelled. To settle it, add more of the site's images, from new "
            "groups if it has groups."
        )


def _worth_labelling(
    candidates: Candidates, chosen: Candidate, target: Target, taken: Collection[int], count: int
) -> list[int]:
    """Rows for `--more`. None is a copy of another, or of a row that is `taken`."""
    probe = chosen if chosen.model.head else candidates.named(Auto.name)
    contents = target.copies[candidates.probe_rows]
    free = np.sort(np.unique(contents, return_index=True)[1])
    free = free[~np.isin(contents[free], target.copies[list(taken)])]
    features = candidates.target_features(probe.run).features[free]
    probabilities = softmax(probe.model.outputs(candidates.probe_images).logits[free], 1)
    return candidates.probe_rows[free[select_by_margin(features, probabilities, count)]].tolist()


def _explanations(outcome: Outcome) -> list[Explanation]:
    model = LoadedModel(outcome.request.out / folder.EXPORT)
    rows = few_of_each_class(outcome.predictions)
    try:
        found = explain_stored(model, outcome.target.images, rows)
        return list(track(found, len(rows), "Drawing heat maps"))
    except InputError:  # A user's method may have no layer from which to draw a map.
        return []


def _write_results(chosen: Candidate, outcome: Outcome) -> None:
    out, verdict, target = outcome.request.out, outcome.verdict, outcome.target
    if (measurement := Measurement.of(target, outcome.labels)).is_enough:
        coverage: Coverage | None = measurement.coverage(chosen, outcome.confidences)
    else:
        coverage = coverage_on_sources(chosen.model)
    export_candidate(chosen, verdict, coverage, out)
    remove_report(out)  # If a kill falls while the new one is drawn, none is better than the old.
    RunFolder(out).write(folder.VERDICT, outcome.background.added_to(verdict.to_json()))
    if not (verdict.is_pinned and (out / folder.PREDICTIONS).exists()):
        target.write_predictions(out / folder.PREDICTIONS, chosen.predictions, outcome.confidences)
