"""From the finished runs and any labels to the model, its predictions, the verdict and pages."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter
from scipy.special import softmax

from msda_dist.adapt import folder
from msda_dist.adapt.candidates import Candidate, Candidates
from msda_dist.adapt.choosing import choose
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.exporting import export_candidate, with_last_stages
from msda_dist.adapt.folder import ADAPTED_RUN, SOURCE_ONLY_RUN
from msda_dist.adapt.judging import judge, judge_sites
from msda_dist.adapt.labelling_page import write_labelling_page
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.outcome import Background, Outcome
from msda_dist.adapt.planning import describe
from msda_dist.adapt.preparing import Request, Say, Setup
from msda_dist.adapt.report import remove_report, report
from msda_dist.adapt.sample import strata_of
from msda_dist.adapt.settling import settle
from msda_dist.adapt.target import Target
from msda_dist.adapt.trained_runs import TrainedRun
from msda_dist.adapt.verdict import Verdict
from msda_dist.adapt.with_labels import use_labels
from msda_dist.features.active_learning import select_by_margin
from msda_dist.runs.folder import MODEL, RESULT, RunFolder
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.card import NEEDS_LABELS
from msda_dist.stages.linear_probe import Auto, Centred, Plain
from msda_dist.storage.upgrades.adapt import PINNED_BECAUSE, pinned_run_id

_VERDICTS = TypeAdapter(Verdict)
_RIVALS = {ADAPTED_RUN: SOURCE_ONLY_RUN, SOURCE_ONLY_RUN: ADAPTED_RUN, Plain.name: Centred.name}
"""The sample favours images on which a candidate and its rival differ. Any other's is `plain`."""


def conclude(request: Request, setup: Setup, runs: Mapping[str, TrainedRun], say: Say) -> Verdict:
    target, config = Target(setup), setup.config(SOURCE_ONLY_RUN)
    labels = Labels.stored(target.sample, target.classes)
    background = _background(setup, target, labels, say)
    candidates = Candidates(runs, config, target.unseen)
    required = [requirement.for_classes(target.classes) for requirement in request.requirements]

    verdict = _verdict_without_labels(setup, target, candidates, may_be_pinned=not labels.by_row)
    chosen = candidates.named(verdict.candidate)
    _draw_sample(target, chosen, candidates)
    if labels.by_row:
        chosen, verdict = use_labels(verdict, candidates, labels, target, required)
    # Noted before `settle` can lower the status, since more labels would outrank the sources.
    is_undecided = bool(verdict.measured) and verdict.status == NEEDS_LABELS
    verdict = settle(verdict, chosen, candidates, required)

    if is_undecided or verdict.status == NEEDS_LABELS:
        _enlarge_finished_sample(target, labels, say)
    if request.more:
        taken = {*labels.answered, *(row for _, row in target.sample.present)}
        rows = _worth_labelling(candidates, chosen, target, taken, request.more)
        target.sample.add(rows, at_random=False)
        say(f"Added {len(rows):,} image(s) to the end of {setup.out / folder.SAMPLE}.")
    target.sample.save()
    write_labelling_page(target.sample, target.classes, target.examples(), request.next_command)

    chosen = with_last_stages(chosen, verdict, config)
    assert chosen.model.statistics
    outcome = Outcome(
        request,
        request.minutes or 15,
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
    report(outcome, say)
    return verdict


def _background(setup: Setup, target: Target, labels: Labels, say: Say) -> Background:
    notes, copies = [], int((~target.unseen).sum())
    if labels.unused:
        notes.append(
            f"{labels.unused:,} label(s) are kept but not used: their image or class has gone."
        )
    if copies:
        notes.append(
            f"{copies:,} target image(s) are in a source, and are left out of all figures."
        )
    for note in notes:
        say(f"Warning: {note}")
    held_out = {
        run: (RunFolder(setup.out / run).read(RESULT) or {})["validation"]["accuracy"]
        for run in folder.runs_in(setup.out)
    }
    training = describe(setup.config(SOURCE_ONLY_RUN))
    return Background(target.name, training, [*setup.notes, *notes], setup.read, held_out)


def _verdict_without_labels(
    setup: Setup, target: Target, candidates: Candidates, may_be_pinned: bool
) -> Verdict:
    """The choice and the verdict that the runs alone give. Later rounds find them in the cache."""
    out, prefers_run = RunFolder(setup.out), setup.prefers_the_adapted_run
    pinned_id = pinned_run_id(RunFolder(out / folder.EXPORT).read(MODEL), out.read(folder.VERDICT))
    runs = {run.id: name for name, run in candidates.runs.items()}
    pinned = runs.get(pinned_id) if pinned_id and may_be_pinned else None

    def compute() -> Arrays:
        evidence, classes = Evidence.of(candidates), target.classes
        name, why = (pinned, [PINNED_BECAUSE]) if pinned else choose(evidence, classes, prefers_run)
        sources = candidates.source_only.data.source_names
        resemblance = dict(zip(sources, evidence.resemblance.tolist(), strict=True))
        verdict = replace(
            judge(evidence, classes, name, why), resemblance=resemblance, is_pinned=bool(pinned)
        )
        if len(target.sites) > 1:
            sites = judge_sites(evidence, classes, name, target.sites, candidates.probe_rows)
            verdict = replace(verdict, sites=sites)
        candidates.prepare_for_labels()
        return {"json": np.array(_VERDICTS.dump_json(verdict).decode())}

    key = "verdict", *runs, candidates.config.stages.probe, pinned, prefers_run
    return _VERDICTS.validate_json(str(candidates.source_only.data.fit_cache(key, compute)["json"]))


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
        say("Every target image is labelled. To settle it, add more of the site's images.")


def _worth_labelling(
    candidates: Candidates, chosen: Candidate, target: Target, taken: Collection[int], count: int
) -> list[int]:
    """Rows for `--more`. None has the pixels of another, or of a row that is `taken`."""
    probe = chosen if chosen.model.head else candidates.named(Auto.name)
    contents = target.images.contents[candidates.probe_rows]
    free = np.sort(np.unique(contents, return_index=True)[1])
    free = free[~np.isin(contents[free], target.images.contents[list(taken)])]
    features = candidates.target_features(probe.run).features[free]
    probabilities = softmax(probe.model.outputs(candidates.probe_images).logits[free], 1)
    return candidates.probe_rows[free[select_by_margin(features, probabilities, count)]].tolist()


def _write_results(chosen: Candidate, outcome: Outcome) -> None:
    out, verdict, target = outcome.request.out, outcome.verdict, outcome.target
    export_candidate(chosen, verdict, out)
    remove_report(out)  # If a kill falls while the new one is drawn, none is better than the old.
    RunFolder(out).write(folder.VERDICT, outcome.background.added_to(verdict.to_json()))
    if not (verdict.is_pinned and (out / folder.PREDICTIONS).exists()):
        target.write_predictions(out / folder.PREDICTIONS, chosen.predictions, outcome.confidences)
