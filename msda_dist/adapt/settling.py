"""One status from all the evidence: the labels, the held-out sources, each site and `--require`."""

from collections.abc import Sequence

from msda_dist.adapt.candidates import Candidates
from msda_dist.adapt.folder import SOURCE_ONLY
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.sites import doubts_of_sites, held_out_scores, on_old_sites
from msda_dist.adapt.status import STATUSES, against_baseline
from msda_dist.adapt.verdict import ASK, UNCERTAIN, Verdict
from msda_dist.adapt.with_labels import Outcome
from msda_dist.features.target import PLAIN
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY

_ENOUGH_HELD_OUT = 20


def with_status(
    outcome: Outcome,
    candidates: Candidates,
    classes: Sequence[str],
    requirements: Sequence[Requirement],
) -> Verdict:
    """The worst finding gives the status, which the console, the pages and the card all show."""
    verdict, chosen, findings = outcome.verdict, outcome.chosen, list(outcome.findings)
    held_out = held_out_scores(chosen, classes)
    is_settled = outcome.scores and all(each.status == READY for each in findings)
    if held_out and not is_settled:  # The target's labels outrank the sources'.
        # A refitted classifier undoes the target's offset, which the sources' images lack.
        plain = held_out_scores(candidates.named(PLAIN), classes) if chosen.head else None
        is_undertrained = any(each["kind"] == "undertrained" for each in verdict["warnings"])
        is_enough = held_out.labelled >= _ENOUGH_HELD_OUT or is_undertrained
        on_sources = [
            against_baseline(each, is_enough, "the sources' held-out images")
            for each in filter(None, (held_out, plain))
        ]
        if (best := min(on_sources, key=lambda each: STATUSES.index(each.status))).status != READY:
            findings.append(best)
    findings += doubts_of_sites(verdict)
    findings += [each.check(outcome.scores, outcome.is_enough) for each in requirements]
    findings.sort(key=lambda each: -STATUSES.index(each.status))
    status = findings[0].status
    reasons = [*(each.reason for each in findings), *verdict["reasons"]]
    sources = candidates.outputs[SOURCE_ONLY].statistics.sources
    return (
        {"status": status, "usable": status != NOT_USABLE}
        | verdict
        | {
            "verdict": verdict["model"] if status == READY else UNCERTAIN,
            "reasons": [*reasons, ASK] if status == NEEDS_LABELS else reasons,
            "requirements": [each.as_json(outcome.scores) for each in requirements],
            "held_out": held_out and held_out.summary(),
            "old_sites": on_old_sites(chosen, sources),
        }
    )
