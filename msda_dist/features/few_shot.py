"""Learning from a few of the target's labels: scoring that fairly, and asking for the next."""

from collections.abc import Collection

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances

from msda_dist.features.linear import Linear
from msda_dist.features.target import Labels, Site, TeachingStart

_FOLDS = 5
_POOL = 10
"""The next images are chosen among this many times as many of the least certain."""


def cross_validated(
    site: Site, labels: Labels, start: TeachingStart | None = None
) -> dict[int, int]:
    """Each labelled row's class, by a classifier that was taught without its fold."""
    by_class = sorted(labels, key=lambda row: (labels[row], row))
    found: dict[int, int] = {}
    for fold in range(min(_FOLDS, len(labels))):
        held = by_class[fold::_FOLDS]
        left_out = set(held)
        rest = {row: label for row, label in labels.items() if row not in left_out}
        head = site.taught(rest, start) if rest else site.head(site.choice)
        found |= zip(held, head.predict(site.features[held]).tolist(), strict=True)
    return found


def worth_labelling(site: Site, head: Linear, taken: Collection[int], count: int) -> list[int]:
    """Rows that `head` is unsure of, and that differ from each other (Zhdanov, 2019)."""
    free = np.setdiff1d(np.arange(len(site.features)), list(taken))
    if len(free) <= count:
        return free.tolist()
    top = np.sort(head.probabilities(site.features[free]), 1)
    doubt = 1 - (top[:, -1] - top[:, -2])
    pool = np.argsort(-doubt, kind="stable")[: _POOL * count]
    features = site.features[free[pool]]
    groups = KMeans(count, n_init=1, random_state=0).fit(features, sample_weight=doubt[pool] + 1e-6)
    chosen: list[int] = []
    for distances in pairwise_distances(groups.cluster_centers_, features):
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return free[pool[chosen]].tolist()
