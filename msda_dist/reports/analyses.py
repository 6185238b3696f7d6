"""The numbers behind the two papers' analyses, from a snapshot."""

import math

import numpy as np
from sklearn.metrics import calinski_harabasz_score

from msda_dist.data.manifest import NO_LABEL
from msda_dist.runs.snapshots import Snapshot

PERCENTILES = 50, 75, 90


def class_separation(snapshot: Snapshot) -> float:
    """The Calinski-Harabasz index of the source features by class."""
    features, labels = snapshot.source("features").astype(np.float32), snapshot.source("labels")
    if not (1 < len(np.unique(labels)) < len(labels) and np.isfinite(features).all()):
        return math.nan
    return float(calinski_harabasz_score(features, labels))


def domain_preference(snapshot: Snapshot, score: str) -> np.ndarray:
    """The share of each source above each percentile of all scores, as [percentiles, sources].

    Equally many images of each source are counted.
    """
    scores, domains = snapshot.source(score), snapshot.source("domains")
    samples = [scores[domains == number] for number in range(len(snapshot.domains) - 1)]
    equal = np.stack([sample[: min(map(len, samples))] for sample in samples])
    return np.stack([(equal > level).mean(1) for level in np.percentile(equal, PERCENTILES)])


def pseudo_labels(snapshot: Snapshot, threshold: float) -> tuple[np.ndarray, float]:
    """How many target images pass `threshold` in each class, and the share that is right."""
    probabilities, labels = snapshot.target("probabilities"), snapshot.target("labels")
    confident, predictions = probabilities.max(1) > threshold, probabilities.argmax(1)
    right = (predictions == labels)[confident & (labels != NO_LABEL)]
    counts = np.bincount(predictions[confident], minlength=len(snapshot.classes))
    return counts, float(right.mean()) if len(right) else math.nan
