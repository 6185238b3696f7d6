"""How far trials agree with each other on the target, by their last snapshots."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from msda_dist.runs import snapshots

Snapshots = Mapping[str, Path]
"""A snapshot for each trial's name. The trials share a target and a seed."""


def with_each_other(paths: Snapshots) -> dict[str, float]:
    """Each trial's mean share of predictions in common with another. A lone trial has none.

    Every trial has one vote. Under EnsV, one that is sure and wrong outweighs several others.
    """
    agreements: dict[str, float] = {}
    for names in _on_the_same_images(paths):
        if len(names) > 1:
            predictions = np.stack([_probabilities(paths[name]).argmax(1) for name in names])
            others = sum(np.bincount(answers)[answers] - 1 for answers in predictions.T)
            shares = others / ((len(names) - 1) * predictions.shape[1])
            agreements |= zip(names, np.asarray(shares).tolist(), strict=True)
    return agreements


def with_their_mean(paths: Snapshots) -> dict[str, float]:
    """EnsV: each trial's share of predictions in common with the mean of all probabilities."""
    agreements: dict[str, float] = {}
    for names in _on_the_same_images(paths):
        total, predictions = np.zeros(()), {}
        for name in names:  # Only one trial's probabilities are held at a time.
            probabilities = _probabilities(paths[name])
            total, predictions[name] = total + probabilities, probabilities.argmax(1)
        consensus = total.argmax(1)
        agreements |= {name: float((predictions[name] == consensus).mean()) for name in names}
    return agreements


def _on_the_same_images(paths: Snapshots) -> Iterator[list[str]]:
    groups = defaultdict(list)
    for name, path in paths.items():
        snapshot = snapshots.read(path, ["ids", "domains"])
        groups[snapshot.target("ids").tobytes(), *snapshot.classes].append(name)
    yield from groups.values()


def _probabilities(path: Path) -> np.ndarray:
    return snapshots.read(path, ["domains", "probabilities"]).target("probabilities")
