"""Setting a seeded share of the labelled images aside. A group stays on one side."""

from collections.abc import Sequence

import numpy as np

from msda_dist.data.loading.subsets import Subset
from msda_dist.data.manifest import NO_GROUP
from msda_dist.data.store import Store
from msda_dist.randomness import key


def hold_out(
    subsets: Sequence[Subset], counts: Sequence[int], seed: int, store: Store
) -> list[tuple[Subset, Subset]]:
    """For each part, what is left and about so many images."""
    splits = (
        s for subset in subsets for s in store.manifest.domains[subset.domain].splits.values()
    )
    if any(split.grouped for split in splits) and any(counts):
        return _whole_groups(subsets, counts, seed, store)
    return [_neighbours(subset, count, seed) for subset, count in zip(subsets, counts, strict=True)]


def _neighbours(subset: Subset, count: int, seed: int) -> tuple[Subset, Subset]:
    """They are a fair sample, because the build shuffled them."""
    start = key(seed, "hold-out", subset.domain) % (len(subset) - count + 1)
    rest = subset.between(0, start) + subset.between(start + count, len(subset))
    return rest, subset.between(start, start + count)


def _whole_groups(
    subsets: Sequence[Subset], counts: Sequence[int], seed: int, store: Store
) -> list[tuple[Subset, Subset]]:
    """Groups are taken in a seeded order, in all domains at once, up to half of any domain."""
    groups = []
    for subset in subsets:
        index = store.rows(subset)
        groups.append(np.where(index["group"] == NO_GROUP, index["content"], index["group"]))
    names = np.unique(np.concatenate(groups))
    places = [np.searchsorted(names, own) for own in groups]
    sizes = np.stack([np.bincount(own, minlength=len(names)) for own in places], 1)
    wanted, most = np.array(counts), np.where(counts, sizes.sum(0) // 2, 0)
    held, taken = np.zeros_like(wanted), np.zeros(len(names), bool)
    for group in np.argsort([key(seed, "hold-out", int(name)) for name in names]):
        size = sizes[group]
        if ((held < wanted) & (size > 0)).any() and (held + size <= most).all():
            held, taken[group] = held + size, True
        if (held >= wanted).all():
            break
    return [
        (p.where(~taken[own]), p.where(taken[own])) for p, own in zip(subsets, places, strict=True)
    ]
