"""How often each labelled image is drawn: pooled, or with domains or classes in equal shares."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.data.settings import Sampling
from msda_dist.data.store import Store

_MIN_DRAWS_PER_CLASS = 1000
"""So many draws that the classes stay equal when their shares are rounded."""


class Stratum(NamedTuple):
    """Images that are drawn in turn, each once per pass."""

    subset: Subset
    domain: int
    share: int
    """How many draws it gets, out of the sum of all shares."""


def strata(subsets: Sequence[Subset], sampling: Sampling, store: Store) -> tuple[Stratum, ...]:
    if sampling != "classes":
        most = max(map(len, subsets))
        return tuple(
            Stratum(subset, domain, len(subset) if sampling == "pooled" else most)
            for domain, subset in enumerate(subsets)
        )
    cells = [
        (name, domain, cell)
        for domain, subset in enumerate(subsets)
        for name, cell in _by_class(subset, store)
    ]
    sizes: Counter[str] = Counter()
    for name, _, cell in cells:
        sizes[name] += len(cell)
    draws = max(_MIN_DRAWS_PER_CLASS, *sizes.values())
    return tuple(
        Stratum(cell, domain, round(draws * len(cell) / sizes[name]))
        for name, domain, cell in cells
    )


def _by_class(subset: Subset, store: Store) -> list[tuple[str, Subset]]:
    """Classes come in order of appearance, as label numbers can depend on the target's classes."""
    found = defaultdict(list)
    for segment in subset.segments:
        rows = np.asarray(segment.rows, np.int32)
        labels = store.index(segment.shard)["label"][rows]
        for label in dict.fromkeys(labels.tolist()):
            found[label].append(segment._replace(rows=rows[labels == label]))
    classes = store.manifest.classes
    return [(classes[label], Subset(subset.domain, tuple(parts))) for label, parts in found.items()]


def some_of_each_class(subsets: Sequence[Subset], most: int, store: Store) -> Subset:
    """The first `most` images of each stratum that sampling by classes has."""
    cells = strata(subsets, "classes", store)
    return joined(cell.subset.between(0, most) for cell in cells)
