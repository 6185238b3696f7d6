"""Runs of samples within shards, from which training sets and hold-outs are cut."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from msda_dist.data.manifest import Shard


class Sample(NamedTuple):
    shard: Shard
    row: int
    id: int
    """Its place among all the samples of the manifest."""


class Segment(NamedTuple):
    shard: Shard
    rows: range
    first_id: int
    """The id of the shard's row 0."""


@dataclass(frozen=True)
class Part:
    """Some of one domain's samples, in the order in which they are stored."""

    domain: str
    segments: tuple[Segment, ...]

    def __len__(self) -> int:
        return sum(len(segment.rows) for segment in self.segments)

    def __iter__(self) -> Iterator[Sample]:
        for shard, rows, first_id in self.segments:
            for row in rows:
                yield Sample(shard, row, first_id + row)

    def __add__(self, other: Self) -> "Part":
        return Part(self.domain, self.segments + other.segments)

    def between(self, start: int, stop: int) -> "Part":
        kept = []
        for segment in self.segments:
            if rows := segment.rows[max(start, 0) : max(stop, 0)]:
                kept.append(segment._replace(rows=rows))
            start, stop = start - len(segment.rows), stop - len(segment.rows)
        return Part(self.domain, tuple(kept))
