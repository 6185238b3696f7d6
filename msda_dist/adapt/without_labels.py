"""The choice and the verdict that the trials and the runs alone give."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter

from msda_dist.adapt import folder
from msda_dist.adapt.candidates import Candidates
from msda_dist.adapt.choosing import choose
from msda_dist.adapt.estimating import chances_of_being_right
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.judging import judge, judge_sites
from msda_dist.adapt.setup import Setup
from msda_dist.adapt.status import Finding
from msda_dist.adapt.target import Target
from msda_dist.adapt.verdict import Concern, Verdict
from msda_dist.adapt.witnesses import Witnesses
from msda_dist.runs.folder import MODEL, RunFolder
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.card import NEEDS_LABELS, READY
from msda_dist.storage.upgrades.adapt import PINNED_BECAUSE, pinned_run_id

_VERDICTS = TypeAdapter(Verdict)
_HAS_LEARNT = 0.9
"""A network that has had enough steps gets this share of each class's training images right."""
_ONE_SITE = (
    "No source could be held out whole, so nothing here shows how a change of site affects the "
    "model."
)


def verdict_without_labels(
    setup: Setup, target: Target, candidates: Candidates, may_be_pinned: bool
) -> Verdict:
    """Later rounds find it in the cache."""
    out, prefers_run = RunFolder(setup.out), setup.prefers_the_adapted_run
    pinned_id = pinned_run_id(RunFolder(out / folder.EXPORT).read(MODEL), out.read(folder.VERDICT))
    runs = {candidates.runs[name].id: name for name in folder.RUNS}
    pinned = runs.get(pinned_id) if pinned_id and may_be_pinned else None
    decision = setup.stored.decision

    def compute() -> Arrays:
        evidence, classes = Evidence.of(candidates), target.splits.classes
        name, why = choose(evidence, classes, prefers_run, decision)
        if pinned:
            name, why = pinned, [PINNED_BECAUSE]
        chances = chances_of_being_right(name, candidates, Witnesses.stored(setup.out))
        verdict = judge(evidence, classes, name, why, chances)
        sources = candidates.source_only.data.source_names
        verdict = replace(
            verdict,
            warnings=[*verdict.warnings, *_short_of_time(setup, evidence)],
            resemblance=dict(zip(sources, evidence.resemblance.tolist(), strict=True)),
            rehearsal=decision.rehearsal_of(name) if decision else None,
            is_pinned=bool(pinned),
        )
        if decision and not decision.rehearsal.held_out_source:
            verdict = _with_doubt(verdict, Concern("one_site", _ONE_SITE))
        if len(target.sites) > 1:
            rows = candidates.probe_rows
            sites = judge_sites(evidence, classes, name, target.sites, rows, chances)
            verdict = replace(verdict, sites=sites)
        candidates.prepare_for_labels()
        return {"json": np.array(_VERDICTS.dump_json(verdict).decode())}

    key = "verdict", *runs, candidates.config.stages.probe, pinned, prefers_run
    return _VERDICTS.validate_json(str(candidates.source_only.data.fit_cache(key, compute)["json"]))


def _with_doubt(verdict: Verdict, doubt: Concern) -> Verdict:
    findings = [finding for finding in verdict.findings if finding.status != READY]
    return replace(
        verdict,
        findings=[*findings, Finding(NEEDS_LABELS, doubt.text)],
        warnings=[*verdict.warnings, doubt],
    )


def _short_of_time(setup: Setup, evidence: Evidence) -> Iterator[Concern]:
    budget, decision = setup.stored.budget, setup.stored.decision
    if not (budget and decision):
        return
    network, recall = budget.network(decision.network), evidence.recalls.mean()
    if network.is_frozen and (size := setup.plan.recipe["data.image_size"]) < network.sizes[-1]:
        yield Concern(
            "short_of_time",
            f"The time allowed images of only {size} px. A larger --minutes gives up to "
            f"{network.sizes[-1]}.",
        )
    if not network.is_frozen and recall < _HAS_LEARNT:
        advice = "A larger --minutes goes on from here."
        if budget.given_steps:
            advice = "Give it more steps, in another --out."
        yield Concern(
            "short_of_time",
            f"The network is undertrained: it gets only {recall:.0%} of each class of its own "
            f"training images right. {advice}",
        )
