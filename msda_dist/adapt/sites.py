"""One model on several sites: a verdict for each new one, and its accuracy on the old."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from msda_dist.adapt.candidates import Candidate, Candidates
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.labelled_metrics import LabelledSample, Scores, plain_scores, scores
from msda_dist.adapt.status import Finding, against_baseline, status_without_labels
from msda_dist.adapt.verdict import UNCERTAIN, Verdict, judge, kind_of
from msda_dist.serving.card import READY
from msda_dist.settings import Values

_ENOUGH = 20

Flags = Mapping[str, np.ndarray]
"""For each site, a flag for each target image that is its own."""


def judge_sites(
    verdict: Verdict,
    evidence: Evidence,
    candidates: Candidates,
    sites: Flags,
    classes: Sequence[str],
) -> Verdict:
    """Each site is judged against classifiers of its own."""
    name, found = verdict["candidate"], {}
    predictions = {each: evidence.predictions(each) for each in (*evidence.of_runs, name)}
    for site, flags in sites.items():
        if (rows := flags[candidates.rows]).any():
            alone = replace(evidence.site, features=evidence.site.features[rows])
            own = {each: all_rows[rows] for each, all_rows in predictions.items()}
            judged = judge(Evidence(alone, own, evidence.recalls), classes, name, [])
            found[site] = {key: judged[key] for key in ("verdict", "reasons", "estimate")}
            status = status_without_labels(judged)
            found[site] |= {"status": status, "images": int(flags.sum()), "measured": None}
    return verdict | {"sites": found}


def measure_sites(
    verdict: Verdict,
    predictions: np.ndarray,
    labels: Mapping[int, int],
    strata: np.ndarray,
    sites: Flags,
    classes: Sequence[str],
) -> Verdict:
    """`labels` are the sample's, and no prediction of theirs is by a model that they taught."""
    found = {}
    for site, before in verdict["sites"].items():
        flags, places = sites[site], np.cumsum(sites[site]) - 1
        status = status_without_labels(before)
        found[site] = dict(before)
        if known := {int(places[row]): label for row, label in labels.items() if flags[row]}:
            measured = scores(LabelledSample(strata[flags], known), predictions[flags], classes)
            found[site]["measured"] = measured.as_json()
            if len(known) >= min(_ENOUGH, flags.sum() / 2):
                status, reason = against_baseline(measured, True, f"its {len(known):,} labels")
                found[site]["reasons"] = [reason]
        kind = kind_of(verdict["candidate"]) if status == READY else UNCERTAIN
        found[site] |= {"status": status, "verdict": kind}
    return verdict | {"sites": found}


def doubts_of_sites(verdict: Verdict) -> Iterator[Finding]:
    """The whole is no better than its worst site."""
    for name, site in verdict.get("sites", {}).items():
        if site["status"] != READY:
            yield Finding(site["status"], f"On '{name}': {site['reasons'][0]}")


def on_old_sites(candidate: Candidate, names: Sequence[str]) -> Values:
    """The `accuracy` and `count` on each source's held-out images."""
    if not (rows := candidate.outputs.held_out):
        return {}
    counts = np.bincount(rows["sites"])
    right = np.bincount(rows["sites"], _held_out_predictions(candidate) == rows["labels"])
    return {
        names[n]: {"accuracy": float(right[n] / counts[n]), "count": int(counts[n])}
        for n in np.flatnonzero(counts).tolist()
    }


def held_out_scores(candidate: Candidate, classes: Sequence[str]) -> Scores | None:
    """On all the sources' held-out images together. There are none with `--from`."""
    if not (rows := candidate.outputs.held_out):
        return None
    return plain_scores(rows["labels"], _held_out_predictions(candidate), classes)


def _held_out_predictions(candidate: Candidate) -> np.ndarray:
    rows, head = candidate.outputs.held_out, candidate.head
    return head.predict(rows["features"] * candidate.scale) if head else rows["logits"].argmax(1)
