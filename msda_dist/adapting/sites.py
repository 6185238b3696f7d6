"""One model on several sites: a verdict for each new one, and its accuracy on the old."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from msda_dist.adapting.candidates import Candidate, Candidates
from msda_dist.adapting.evidence import Evidence
from msda_dist.adapting.labelled_metrics import LabelledSample, scores
from msda_dist.adapting.verdict import ASK, UNCERTAIN, Verdict, judge, kind_of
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
    """Each site is judged against classifiers of its own. One in doubt puts the whole in doubt."""
    name, found = verdict["candidate"], {}
    predictions = {each: evidence.predictions(each) for each in (*evidence.of_runs, name)}
    for site, flags in sites.items():
        if (rows := flags[candidates.rows]).any():
            alone = replace(evidence.site, features=evidence.site.features[rows])
            own = {each: all_rows[rows] for each, all_rows in predictions.items()}
            judged = judge(Evidence(alone, own, evidence.recalls), classes, name, [])
            found[site] = {key: judged[key] for key in ("verdict", "reasons", "estimate")}
            found[site] |= {"images": int(flags.sum()), "measured": None}
    return _with_doubts(verdict | {"sites": found})


def measure_sites(
    verdict: Verdict,
    predictions: np.ndarray,
    labels: Mapping[int, int],
    strata: np.ndarray,
    sites: Flags,
    classes: Sequence[str],
) -> Verdict:
    """`labels` are the sample's, and no prediction of theirs is by a model that they taught."""
    found = dict(verdict["sites"])
    for site, before in verdict["sites"].items():
        flags, is_sure = sites[site], before["verdict"] != UNCERTAIN
        places = np.cumsum(flags) - 1
        if own := {int(places[row]): label for row, label in labels.items() if flags[row]}:
            measured = scores(LabelledSample(strata[flags], own), predictions[flags], classes)
            found[site] = before | {"measured": {"labelled": len(own), **measured}}
            if len(own) >= min(_ENOUGH, flags.sum() / 2):
                is_sure, found[site]["reasons"] = True, [f"It was measured on {len(own):,} labels."]
        is_sure = is_sure and verdict["usable"]
        found[site] = found[site] | {
            "verdict": kind_of(verdict["candidate"]) if is_sure else UNCERTAIN
        }
    return _with_doubts(verdict | {"sites": found})


def on_old_sites(candidate: Candidate, names: Sequence[str]) -> Values:
    """The `accuracy` and `count` on each source's held-out images."""
    if not (rows := candidate.outputs.held_out):
        return {}
    head, features = candidate.head, rows["features"] * candidate.scale
    right = (head.predict(features) if head else rows["logits"].argmax(1)) == rows["labels"]
    by_site = {names[n]: right[rows["sites"] == n] for n in np.unique(rows["sites"])}
    return {
        name: {"accuracy": float(own.mean()), "count": len(own)} for name, own in by_site.items()
    }


def _with_doubts(verdict: Verdict) -> Verdict:
    doubted = [name for name, own in verdict["sites"].items() if own["verdict"] == UNCERTAIN]
    if not doubted or verdict["verdict"] == UNCERTAIN:
        return verdict
    reasons = [f"On '{name}': {verdict['sites'][name]['reasons'][0]}" for name in doubted]
    return verdict | {"verdict": UNCERTAIN, "reasons": [*reasons, ASK]}
