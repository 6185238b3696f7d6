"""Selection scores that compare a study's trials with each other: EnsV, and the combined score.

`select=auto` compares the settings of one method by the combined score. Each of its parts has a
blind spot that the others cover. Source accuracy does not see the target. ClassAMI rises with any
tight clusters, right or wrong. Agreement favours the commonest behaviour.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from msda_dist.runs import snapshots

Scores = dict[str, float]
SnapshotPaths = Mapping[str, Path]
"""The last snapshot of each trial, by the trial's name. The trials share a target and a seed."""

_PARTS_ON_THE_TARGET = {"class_ami", "agreement"}


def score_parts(scores: Mapping[str, float], snapshot: Path | None) -> Scores:
    """The parts of the combined score that one run decides alone.

    Without a hold-out, source accuracy is that of the training images in the `snapshot`.
    """
    parts = {key: scores[key] for key in ("source_validation", "class_ami") if key in scores}
    if snapshot and "source_validation" not in parts:
        rows = snapshots.read(snapshot, ["domains", "labels", "probabilities"])
        if len(labels := rows.source("labels")):
            correct = rows.source("probabilities").argmax(1) == labels
            parts["source_accuracy"] = float(correct.mean())
    return parts


class CombinedScores(NamedTuple):
    by_trial: Scores
    counted: set[str]
    """The parts of which each score is the mean."""

    @property
    def is_source_accuracy(self) -> bool:
        return bool(self.counted) and not self.counted & _PARTS_ON_THE_TARGET


def combined_scores(parts: Mapping[str, Scores], candidates: int) -> CombinedScores:
    """The mean of each trial's `parts`. A part that any trial lacks is left out for all.

    Two candidates agree with each other equally, so nothing would check their ClassAMI. Source
    accuracy alone compares two.
    """
    counted = set.intersection(*map(set, parts.values()))
    if candidates < 3:
        counted = counted - _PARTS_ON_THE_TARGET or counted
    if not counted:
        return CombinedScores({}, counted)
    means = {name: fmean(scores[key] for key in sorted(counted)) for name, scores in parts.items()}
    return CombinedScores(means, counted)


def pairwise_agreement(paths: SnapshotPaths) -> Scores:
    """The fraction of predictions that a trial shares with another, as a mean over the others.

    Every trial has one vote. Under EnsV, one that is confident and wrong outweighs several others.
    """
    agreements: Scores = {}
    for names in _grouped_by_images(paths):
        if len(names) > 1:
            predictions = np.stack([_probabilities(paths[name]).argmax(1) for name in names])
            matches = sum(np.bincount(votes)[votes] - 1 for votes in predictions.T)
            fractions = matches / ((len(names) - 1) * predictions.shape[1])
            agreements |= zip(names, np.asarray(fractions).tolist(), strict=True)
    return agreements


def ensemble_agreement(paths: SnapshotPaths) -> Scores:
    """EnsV: the fraction of predictions that a trial shares with the mean of all probabilities."""
    agreements: Scores = {}
    for names in _grouped_by_images(paths):
        total, predictions = np.zeros(()), {}
        for name in names:  # Only one trial's probabilities are held at a time.
            probabilities = _probabilities(paths[name])
            total, predictions[name] = total + probabilities, probabilities.argmax(1)
        consensus = total.argmax(1)
        agreements |= {name: float((predictions[name] == consensus).mean()) for name in names}
    return agreements


def _grouped_by_images(paths: SnapshotPaths) -> Iterable[list[str]]:
    groups = defaultdict(list)
    for name, path in paths.items():
        snapshot = snapshots.read(path, ["ids", "domains"])
        groups[snapshot.target("ids").tobytes(), *snapshot.classes].append(name)
    return groups.values()


def _probabilities(path: Path) -> np.ndarray:
    return snapshots.read(path, ["domains", "probabilities"]).target("probabilities")
