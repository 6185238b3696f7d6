"""From the finished runs and any labels to the model, its predictions, the verdict and pages."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from msda_dist.adapting import folder as names
from msda_dist.adapting.autoconfig import describe
from msda_dist.adapting.candidates import Candidate, Candidates
from msda_dist.adapting.choosing import choose
from msda_dist.adapting.evidence import Evidence
from msda_dist.adapting.folder import ADAPTED, RUNS, SOURCE_ONLY
from msda_dist.adapting.labelling_page import write_labelling_page
from msda_dist.adapting.model import calibration, export_candidate
from msda_dist.adapting.preparing import Request, Setup
from msda_dist.adapting.report import summary, write_report
from msda_dist.adapting.sample import strata_of
from msda_dist.adapting.sites import judge_sites, on_old_sites
from msda_dist.adapting.target import Target
from msda_dist.adapting.verdict import Verdict, further_warnings, judge
from msda_dist.adapting.with_labels import use_labels
from msda_dist.refitting.heads import CENTRED, PLAIN
from msda_dist.refitting.teaching import worth_labelling
from msda_dist.reports.page import REPORT
from msda_dist.runs.folder import MODEL, RESULT, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving import exporting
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


def conclude(request: Request, setup: Setup, say: Callable[[str], None]) -> None:
    out, target, notes = RunFolder(setup.out), Target(setup), list(setup.notes)
    labels = target.labels(request, notes.append)
    if copies := int((~target.unseen).sum()):
        notes.append(
            f"{copies:,} target image(s) are in a source, and are left out of all figures."
        )
    for note in notes[len(setup.notes) :]:
        say(f"Warning: {note}")
    candidates = Candidates(out.path, target.site_numbers, target.unseen, labels)
    of_runs = {run: candidates.named(run).predictions[candidates.rows] for run in RUNS}
    evidence = Evidence(candidates.site, of_runs, candidates.outputs[SOURCE_ONLY].recalls)
    name, why = choose(evidence, target.classes, setup.prefers_the_adapted_run)
    if kept := None if labels else _kept_run(out, candidates):
        name, why = kept, [_KEPT]
    sources = candidates.outputs[SOURCE_ONLY].statistics.sources
    verdict = judge(evidence, target.classes, name, why)
    verdict |= {
        "measured": None,
        "labels": {"given": 0, "trained_on": 0},
        "target": target.name,
        "resemblance": dict(zip(sources, evidence.resemblance.tolist(), strict=True)),
        "training": describe(setup.config(SOURCE_ONLY)),
        "data_notes": notes,
        "read": setup.read,
    }
    verdict["signs"]["held_out_accuracy"] = {
        run: (RunFolder(out / run).read(RESULT) or {})["validation"]["accuracy"]
        for run in names.runs_in(out.path)
    }
    if len(target.sites) > 1:
        verdict = judge_sites(verdict, evidence, candidates, target.sites, target.classes)

    chosen, sample = candidates.named(name), target.sample
    rival = {ADAPTED: SOURCE_ONLY, SOURCE_ONLY: ADAPTED, PLAIN: CENTRED}.get(name, PLAIN)
    strata = strata_of(chosen.predictions, candidates.named(rival).predictions)
    strata = strata * len(target.sites) + target.site_numbers
    sample.draw_from_new_images(strata, target.unseen, len(target.classes))
    if labels:
        chosen, verdict = use_labels(verdict, candidates, labels, target)
    verdict["old_sites"] = on_old_sites(chosen, sources)
    if request.more:
        more = _worth_labelling(candidates, chosen, target, labels, request.more)
        sample.add(more, at_random=False)
        say(f"Added {len(more):,} image(s) to the end of {out / names.SAMPLE}.")
    sample.save()
    write_labelling_page(sample, target.classes, labels)

    factor = 1 if kept else calibration(chosen, candidates.rows, verdict)
    predictions, confidences = chosen.over_the_target(factor)
    export_candidate(chosen, factor, verdict, target.sites)
    if not (kept and (out / names.PREDICTIONS).exists()):
        target.write_predictions(out / names.PREDICTIONS, predictions, confidences)
    page = write_report(
        out.path, verdict, target, predictions, confidences, evidence.site.sources.shares
    )
    out.write(names.VERDICT, verdict)
    _tell(verdict, out, page, say)


def _kept_run(out: RunFolder, candidates: Candidates) -> str | None:
    """The run that the first release exported, if that is still the model."""
    exported = RunFolder(out / names.MODEL).read(MODEL)
    before = out.read(names.VERDICT) or {}
    if not exported or ("verdict" in exported and before.get("chosen_because") != [_KEPT]):
        return None
    ids = {outputs.run_id: run for run, outputs in candidates.outputs.items()}
    return ids.get(exported["training"]["run_id"])


def _worth_labelling(
    candidates: Candidates, chosen: Candidate, target: Target, labels: Mapping[int, int], count: int
) -> list[int]:
    site = candidates.site_in(chosen.outputs.run) if chosen.head else candidates.site
    contents = target.images.contents
    is_free = np.zeros(len(candidates.rows), bool)
    is_free[np.unique(contents[candidates.rows], return_index=True)[1]] = True
    is_free &= ~np.isin(
        contents[candidates.rows], contents[[*labels, *target.sample.rows.values()]]
    )
    head = chosen.head or site.head(site.choice)
    return candidates.rows[worth_labelling(site, head, np.flatnonzero(~is_free), count)].tolist()


def _tell(verdict: Verdict, out: RunFolder, page: Path, say: Callable[[str], None]) -> None:
    lines = [verdict["read"], *summary(verdict)] if verdict["read"] else summary(verdict)
    say("\n".join(["", *lines, *(f"Warning: {each}" for each in further_warnings(verdict))]))
    if count := len(verdict["data_notes"]):
        say(f"There are {count} warning(s) about the data, above and in the report.")
    say(f"The model is in {out / names.MODEL}, and the report is {page}")
    if not verdict["measured"]:
        say(
            f"To teach it and measure it, label the images in {out / names.LABELLING_PAGE} or in "
            f"{out / names.SAMPLE}, and run this again."
        )
