"""Setting a seeded share of the labelled images aside. A group stays on one side."""

from collections.abc import Sequence

import numpy as np

from msda_dist.data.manifest import NO_GROUP
from msda_dist.data.parts import Part
from msda_dist.data.store import Store
from msda_dist.randomness import key


def hold_out(
    parts: Sequence[Part], counts: Sequence[int], seed: int, store: Store
) -> list[tuple[Part, Part]]:
    """For each part, what is left and about so many images."""
    splits = (s for part in parts for s in store.manifest.domains[part.domain].splits.values())
    if any(split.grouped for split in splits) and any(counts):
        return _whole_groups(parts, counts, seed, store)
    return [_neighbours(part, count, seed) for part, count in zip(parts, counts, strict=True)]


def _neighbours(part: Part, count: int, seed: int) -> tuple[Part, Part]:
    """They are a fair sample, because the build shuffled them."""
    start = key(seed, "hold-out", part.domain) % (len(part) - count + 1)
    rest = part.between(0, start) + part.between(start + count, len(part))
    return rest, part.between(start, start + count)


def _whole_groups(
    parts: Sequence[Part], counts: Sequence[int], seed: int, store: Store
) -> list[tuple[Part, Part]]:
    """Groups are taken in a seeded order, in all domains at once, up to half of any domain."""
    groups = []
    for part in parts:
        index = store.rows(part)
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
        (p.where(~taken[own]), p.where(taken[own])) for p, own in zip(parts, places, strict=True)
    ]
