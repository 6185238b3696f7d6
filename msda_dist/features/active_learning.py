"""Choosing the target images whose labels would help most."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances

_POOL = 10
"""The images are chosen among this many times as many of the least certain."""


def select_by_margin(features: np.ndarray, probabilities: np.ndarray, count: int) -> list[int]:
    """Rows with a small margin between their two best classes, and diverse (Zhdanov, 2019)."""
    if len(features) <= count:
        return list(range(len(features)))
    top = np.sort(probabilities, 1)
    uncertainty = 1 - (top[:, -1] - top[:, -2])
    pool = np.argsort(-uncertainty, kind="stable")[: _POOL * count]
    clusters = KMeans(count, n_init=1, random_state=0)
    clusters.fit(features[pool], sample_weight=uncertainty[pool] + 1e-6)
    chosen: list[int] = []
    for distances in pairwise_distances(clusters.cluster_centers_, features[pool]):
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return pool[chosen].tolist()
