"""Subsets of a domain's samples, such as a training set or a hold-out, as rows of its shards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msda_dist.data.manifest import Manifest, Shard


class Sample(NamedTuple):
    shard: Shard
    row: int
    id: int
    """Its place among all the samples of the manifest."""


class Segment(NamedTuple):
    shard: Shard
    rows: range | np.ndarray
    first_id: int
    """The id of the shard's row 0."""


@dataclass(frozen=True)
class Subset:
    """Some of one domain's samples, in the order in which they are stored."""

    domain: str
    segments: tuple[Segment, ...]

    def __len__(self) -> int:
        return sum(len(segment.rows) for segment in self.segments)

    def __iter__(self) -> Iterator[Sample]:
        for shard, rows, first_id in self.segments:
            for row in map(int, rows):
                yield Sample(shard, row, first_id + row)

    @property
    def ids(self) -> range:
        """A range that holds all its samples' ids."""
        ends = [segment.first_id + segment.shard.count for segment in self.segments]
        return range(min(segment.first_id for segment in self.segments), max(ends))

    def sample_ids(self) -> np.ndarray:
        """Each sample's id, in order."""
        ids = [np.asarray(rows, np.int64) + first_id for _, rows, first_id in self.segments]
        return np.concatenate(ids) if ids else np.empty(0, np.int64)

    def between(self, start: int, stop: int) -> "Subset":
        kept = []
        for segment in self.segments:
            if len(rows := segment.rows[max(start, 0) : max(stop, 0)]):
                kept.append(segment._replace(rows=rows))
            start, stop = start - len(segment.rows), stop - len(segment.rows)
        return Subset(self.domain, tuple(kept))

    def at(self, rows: Iterable[int]) -> list[Sample]:
        """The samples at these places, in that order."""
        return [sample for row in rows for sample in self.between(row, row + 1)]

    def in_parts(self, size: int) -> Iterator["Subset"]:
        return (self.between(start, start + size) for start in range(0, len(self), size))

    def where(self, wanted: np.ndarray) -> "Subset":
        """`wanted` has a flag for each sample."""
        kept, start = [], 0
        for segment in self.segments:
            flags = wanted[start : start + len(segment.rows)]
            start += len(flags)
            if flags.any():
                kept.append(segment._replace(rows=np.asarray(segment.rows, np.int32)[flags]))
        return Subset(self.domain, tuple(kept))


def joined(subsets: Iterable[Subset], domain: str = "") -> Subset:
    """The samples of several subsets in turn, under the name `domain`."""
    return Subset(domain, tuple(segment for subset in subsets for segment in subset.segments))


def stored_splits(manifest: Manifest, domain: str) -> dict[str, Subset]:
    before = list(manifest.domains.values())[: list(manifest.domains).index(domain)]
    first_id = sum(shard.count for each in before for shard in each.shards)
    subsets: dict[str, Subset] = {}
    for name, split in manifest.domains[domain].splits.items():
        segments = []
        for shard in split.shards:
            segments.append(Segment(shard, range(shard.count), first_id))
            first_id += shard.count
        subsets[name] = Subset(domain, tuple(segments))
    return subsets
