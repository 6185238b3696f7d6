"""The last evidence for a verdict: the sources' held-out images, each site, and `--require`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from msda_dist.adapt.candidates import Candidate, Candidates
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.scores import Scores, score_all
from msda_dist.adapt.status import Finding, against_baseline, worst_first
from msda_dist.adapt.trained_runs import held_out_sample
from msda_dist.adapt.verdict import SourceAccuracy, Verdict
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.evaluation import predicted
from msda_dist.runs.accuracy import accuracy
from msda_dist.serving.card import READY
from msda_dist.stages.linear_probe import Plain

_ENOUGH_HELD_OUT = 20
"""A model fails on held-out images only if they are of this many groups."""


def settle(
    verdict: Verdict, chosen: Candidate, candidates: Candidates, required: Sequence[Requirement]
) -> Verdict:
    """The worst finding gives the status, which the console, the pages and the card all show."""
    findings, held_out, old_sites = list(verdict.findings), None, verdict.old_sites
    if len(images := _held_out_images(chosen.run.data.splits)):
        held_out, old_sites = _on_held_out_images(chosen, images)
        if not (verdict.measured and verdict.status == READY):  # Target labels outrank these.
            # A probe undoes the target's offset, which the sources lack, so `plain` may stand in.
            stand_ins = [candidates.named(Plain.name)] if chosen.model.head else []
            tried = [held_out, *(_on_held_out_images(other, images)[0] for other in stand_ins)]
            findings += _doubts_from_sources(verdict, tried)
    findings += [
        Finding(site.status, f"On '{name}': {site.findings[0].reason}")
        for name, site in verdict.sites.items()
        if site.status != READY
    ]
    is_enough = bool(verdict.measured and verdict.measured.is_enough)
    findings += [requirement.check(verdict.scores, is_enough) for requirement in required]
    return replace(
        verdict, findings=findings, requirements=required, held_out=held_out, old_sites=old_sites
    )


def _doubts_from_sources(verdict: Verdict, tried: Sequence[Scores]) -> list[Finding]:
    is_undertrained = any(concern.kind == "undertrained" for concern in verdict.warnings)
    is_enough = (tried[0].groups or tried[0].labelled) >= _ENOUGH_HELD_OUT or is_undertrained
    findings = [against_baseline(s, is_enough, "the sources' held-out images") for s in tried]
    best = worst_first(findings)[-1]
    return [] if best.status == READY else [best]


def _held_out_images(splits: Splits) -> Subset:
    """A plan without `data.group_copies` may have trained on copies of some, which are left out."""
    if not len(images := held_out_sample(splits)):
        return images
    return images.where(~splits.groups.with_copies.have_copy_in(images, *splits.labelled))


def _on_held_out_images(
    candidate: Candidate, images: Subset
) -> tuple[Scores, dict[str, SourceAccuracy]]:
    """The scores on all the sources together, and each source's accuracy."""
    splits, by_source = candidate.run.data.splits, {}
    rows = predicted(candidate.model, images)
    for number in np.unique(rows["domains"]).tolist():
        of_source = {name: values[rows["domains"] == number] for name, values in rows.items()}
        found = SourceAccuracy(accuracy(of_source) or 0.0, len(of_source["labels"]))
        by_source[splits.sources[number]] = found
    groups = splits.groups.with_copies.of(images)
    return score_all(rows["labels"], rows["predictions"], splits.classes, groups), by_source
