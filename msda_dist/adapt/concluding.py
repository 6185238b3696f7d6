"""From the finished runs and any labels to the model, its predictions, the verdict and pages."""

import json
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from msda_dist.adapt import folder as names
from msda_dist.adapt.autoconfig import describe
from msda_dist.adapt.candidates import Candidate, Candidates
from msda_dist.adapt.choosing import choose
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.folder import ADAPTED, RUNS, SOURCE_ONLY
from msda_dist.adapt.labelling_page import write_labelling_page
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.model import calibration, export_candidate
from msda_dist.adapt.preparing import Request, Setup
from msda_dist.adapt.report import CONFUSION, summary, write_report
from msda_dist.adapt.sample import strata_of
from msda_dist.adapt.settling import with_status
from msda_dist.adapt.sites import judge_sites
from msda_dist.adapt.status import Finding, status_without_labels
from msda_dist.adapt.target import Target
from msda_dist.adapt.verdict import ASK, Verdict, further_warnings, judge
from msda_dist.adapt.with_labels import Outcome, use_labels
from msda_dist.features.few_shot import worth_labelling
from msda_dist.features.target import CENTRED, HEADS, PLAIN
from msda_dist.reports.page import FIGURES, REPORT
from msda_dist.runs.folder import MODEL, RESULT, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving import exporting
from msda_dist.serving.card import NEEDS_LABELS, READY
from msda_dist.serving.predicting import is_predictions
from msda_dist.storage import ownership

_KEPT = (
    "An earlier release chose this model, and it stays until labels or data change. To choose "
    f"again, delete {names.MODEL}/."
)


def check_outputs(out: Path) -> None:
    """Refuse before any work to replace what the user has edited."""
    ownership.check_replaceable(out / names.PREDICTIONS, is_predictions)
    ownership.check_replaceable(out / REPORT, ownership.always)
    ownership.check_replaceable(out / names.LABELLING_PAGE)
    exporting.check_replaceable(out / names.MODEL, set(exporting.FILES) - {SOURCE})


def conclude(request: Request, setup: Setup, say: Callable[[str], None]) -> Verdict:
    out, target = RunFolder(setup.out), Target(setup)
    sample, labels = target.sample, Labels.stored(target.sample, target.classes)
    notes = []
    if labels.unused:
        notes.append(
            f"{labels.unused:,} label(s) are kept but not used: their image or class has gone."
        )
    if copies := int((~target.unseen).sum()):
        notes.append(
            f"{copies:,} target image(s) are in a source, and are left out of all figures."
        )
    for note in notes:
        say(f"Warning: {note}")
    candidates = Candidates(out.path, target.site_numbers, target.unseen)
    kept = None if labels.by_row else _kept_run(out, candidates)
    verdict: Verdict = _without_labels(setup, target, candidates, kept) | {
        "measured": None,
        "labels": {"given": 0, "trained_on": 0},
        "target": target.name,
        "training": describe(setup.config(SOURCE_ONLY)),
        "data_notes": [*setup.notes, *notes],
        "read": setup.read,
    }

    chosen = candidates.named(name := verdict["candidate"])
    rival = {ADAPTED: SOURCE_ONLY, SOURCE_ONLY: ADAPTED, PLAIN: CENTRED}.get(name, PLAIN)
    strata = strata_of(chosen.predictions, candidates.named(rival).predictions)
    strata = strata * len(target.sites) + target.site_numbers
    sample.draw_from_new_images(strata, target.unseen, len(target.classes))
    if labels.by_row:
        outcome = use_labels(verdict, candidates, labels, target)
    else:
        status = status_without_labels(verdict)
        findings = [Finding(status, reason) for reason in verdict["reasons"] if reason != ASK]
        outcome = Outcome(chosen, verdict | {"reasons": []}, None, False, findings)
    requirements = [each.for_classes(target.classes) for each in request.requirements]
    chosen, verdict = outcome.chosen, with_status(outcome, candidates, target.classes, requirements)

    # A model that only the held-out sources condemn may yet be cleared by more labels.
    of_labels = {each.status for each in outcome.findings} - {READY} if outcome.scores else set()
    is_open = verdict["status"] == NEEDS_LABELS or of_labels == {NEEDS_LABELS}
    if is_open and labels.answered.issuperset(sample.measuring):
        count = sample.draw_more(target.unseen, len(target.classes))
        say(
            f"The sample is labelled and does not settle it, so it has gained {count:,} image(s)."
            if count
            else "Every target image is labelled. To settle it, add more of the site's images."
        )
    if request.more:
        taken = {*labels.answered, *(row for _, row in sample.present)}
        more = _worth_labelling(candidates, chosen, target, taken, request.more)
        sample.add(more, at_random=False)
        say(f"Added {len(more):,} image(s) to the end of {out / names.SAMPLE}.")
    sample.save()
    write_labelling_page(sample, target.classes, target.examples(), request.next_command)

    factor = 1 if kept else calibration(chosen, candidates.rows, verdict)
    predictions, confidences = chosen.over_the_target(factor)
    export_candidate(chosen, factor, verdict, target.sites)
    # The report takes seconds to draw. If a kill falls in those, none is better than the old one.
    for stale in out / REPORT, *(out / FIGURES).glob(f"{CONFUSION}.*"):
        ownership.remove(stale, ownership.always)
    out.write(names.VERDICT, verdict)
    if not (kept and (out / names.PREDICTIONS).exists()):
        target.write_predictions(out / names.PREDICTIONS, predictions, confidences)
    shares = candidates.sources.shares
    page = write_report(out.path, verdict, target, predictions, confidences, shares)
    _tell(verdict, out, page, say)
    return verdict


def _without_labels(
    setup: Setup, target: Target, candidates: Candidates, kept: str | None
) -> Verdict:
    """The choice and the verdict that the runs alone give. Later rounds reuse them."""

    def compute() -> dict[str, np.ndarray]:
        outputs = candidates.outputs[SOURCE_ONLY]
        of_runs = {run: candidates.named(run).predictions[candidates.rows] for run in RUNS}
        evidence = Evidence(
            candidates.site, of_runs, outputs.recalls, names.is_source_free(setup.out)
        )
        name, why = choose(evidence, target.classes, setup.prefers_the_adapted_run)
        if kept:
            name, why = kept, [_KEPT]
        verdict = judge(evidence, target.classes, name, why)
        resemblance = zip(outputs.statistics.sources, evidence.resemblance.tolist(), strict=True)
        verdict["resemblance"] = dict(resemblance)
        verdict["signs"]["held_out_accuracy"] = {
            run: (RunFolder(setup.out / run).read(RESULT) or {})["validation"]["accuracy"]
            for run in names.runs_in(setup.out)
        }
        if len(target.sites) > 1:
            verdict = judge_sites(verdict, evidence, candidates, target.sites, target.classes)
        for each in (candidates.refitted.name, *HEADS):  # Keep them while they are at hand.
            candidates.named(each)
        candidates.teaching_start(SOURCE_ONLY)
        return {"json": np.array(json.dumps(verdict))}

    rule = "kept" if kept else "run" if setup.prefers_the_adapted_run else "refit"
    stored = candidates.fits.get(f"verdict-{rule}", compute)
    return json.loads(str(stored["json"]))


def _kept_run(out: RunFolder, candidates: Candidates) -> str | None:
    """The run that the first release exported, if that is still the model."""
    exported = RunFolder(out / names.MODEL).read(MODEL)
    before = out.read(names.VERDICT) or {}
    if not exported or ("verdict" in exported and before.get("chosen_because") != [_KEPT]):
        return None
    ids = {outputs.run_id: run for run, outputs in candidates.outputs.items()}
    return ids.get(exported["training"]["run_id"])


def _worth_labelling(
    candidates: Candidates, chosen: Candidate, target: Target, taken: Collection[int], count: int
) -> list[int]:
    asking = chosen if chosen.head else candidates.refitted
    assert asking.head
    contents = target.images.contents
    is_free = np.zeros(len(candidates.rows), bool)
    is_free[np.unique(contents[candidates.rows], return_index=True)[1]] = True
    is_free &= ~np.isin(contents[candidates.rows], contents[list(taken)])
    site, head = candidates.site_in(asking.outputs.run), asking.head
    return candidates.rows[worth_labelling(site, head, np.flatnonzero(~is_free), count)].tolist()


def _tell(verdict: Verdict, out: RunFolder, page: Path, say: Callable[[str], None]) -> None:
    lines = [verdict["read"], *summary(verdict)] if verdict["read"] else summary(verdict)
    say("\n".join(["", *lines, *(f"Warning: {each}" for each in further_warnings(verdict))]))
    if count := len(verdict["data_notes"]):
        say(f"There are {count} warning(s) about the data, above and in the report.")
    say(f"The model is in {out / names.MODEL}, and the report is {page}")
    if not verdict["measured"] or verdict["status"] == NEEDS_LABELS:
        say(
            f"To teach it and measure it, label the images in {out / names.LABELLING_PAGE} or in "
            f"{out / names.SAMPLE}, and run this again."
        )
