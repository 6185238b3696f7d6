"""Which sample fills each slot of each step's global batch: a function of the seed and the step.

The batch is divided into lanes of equal width. Each lane reads its own shards, and fills its slots
from an endless sequence. A position in that sequence becomes a sample in two moves. `_block` gives
its subset, usually a domain, in proportion to the subsets' shares, and how many draws from that
subset came before. `_Pass` turns that number into a sample, by shuffling the lane's shards and then
the samples within a window of shards. Where subsets take turns, `_turn` makes the first move.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from msda_dist.data.loading.subsets import Sample, Subset
from msda_dist.randomness import permutation

_BLOCK = 4096
"""Subsets are shuffled within this many positions, which bounds the cost of a look-up."""


class Sampler:
    def __init__(
        self,
        subsets: Sequence[Subset],
        batch: int,
        seed: int,
        stream: str,
        lanes: int,
        window: int,
        shares: Sequence[int] = (),
        in_turn: bool = False,
    ) -> None:
        """`shares` are each subset's draws in an epoch. The default is its size.

        `in_turn` gives slot s of step t to subset (s + t) mod their number instead. So in any run
        of slots the subsets' rows differ by one at most, and a remainder moves on with each step.
        """
        self.subsets, self.batch = subsets, batch
        self._draw = self._turn if in_turn else self._shuffled
        self._key, self._lanes, self._window = (seed, stream), lanes, window
        self._width = batch // lanes
        self._sizes = [len(subset) for subset in subsets]
        self._shares = shares or self._sizes
        self._epoch = sum(self._shares)
        self._blocks = lru_cache(4 * lanes)(self._block)
        self._passes = lru_cache(2 * lanes * len(subsets))(self._pass)

    def samples(self, step: int, slots: Iterable[int]) -> list[tuple[int, Sample]]:
        """Return each slot's sample, after the number of the subset that it comes from."""
        found = []
        for slot in slots:
            lane, offset = divmod(int(slot), self._width)
            subset, draw = self._draw(step, lane, offset)
            # Lanes take turns at a domain's draws, so together they finish a pass at once.
            number, turn = divmod(draw * self._lanes + lane, self._sizes[subset])
            found.append((subset, self._passes(subset, number, lane).sample(turn // self._lanes)))
        return found

    def partners(self, slots: np.ndarray) -> np.ndarray:
        """Each slot mixes with the next in its lane, so no node reads another's shards."""
        return slots - slots % self._width + (slots + 1) % self._width

    def _shuffled(self, step: int, lane: int, offset: int) -> list[int]:
        """Return the slot's subset, and the lane's earlier draws from it."""
        epoch, position = divmod(step * self._width + offset, self._epoch)
        return self._blocks(lane, epoch, position // _BLOCK)[position % _BLOCK].tolist()

    def _turn(self, step: int, lane: int, offset: int) -> list[int]:
        """Like `_shuffled`. Over as many steps as subsets, each subset has every slot once."""
        count, first = len(self.subsets), lane * self._width
        subset = (first + offset + step) % count
        rounds, steps = divmod(step, count)
        rows = (len(range((subset - first - t) % count, self._width, count)) for t in range(steps))
        return [subset, rounds * self._width + sum(rows) + offset // count]

    def _block(self, lane: int, epoch: int, block: int) -> np.ndarray:
        """Return [positions, 2]: each one's subset, and the lane's earlier draws from it."""
        start = epoch * self._epoch + block * _BLOCK
        before = self._draws(start)
        after = self._draws(min(start + _BLOCK, (epoch + 1) * self._epoch))
        subsets = np.repeat(np.arange(len(before)), np.subtract(after, before))
        subsets = subsets[permutation(len(subsets), *self._key, "domains", lane, epoch, block)]
        draws = np.empty_like(subsets)
        draws[subsets.argsort(kind="stable")] = np.concatenate(list(map(np.arange, before, after)))
        return np.stack([subsets, draws], 1)

    def _draws(self, positions: int) -> list[int]:
        """Count each subset's draws among a lane's first `positions`. Whole epochs are exact."""
        counts, total = [], self._epoch
        for share in self._shares:
            counts.append(positions * share // total)
            positions, total = positions - counts[-1], total - share
        return counts

    def _pass(self, subset: int, number: int, lane: int) -> "_Pass":
        size, lanes = self._sizes[subset], self._lanes
        turns = [
            len(range((other - number * size) % lanes, size, lanes)) for other in range(lane + 1)
        ]
        share = self.subsets[subset].between(sum(turns[:-1]), sum(turns))
        return _Pass(share, self._window, (*self._key, share.domain, number, lane))


class _Pass:
    """One lane's shuffled pass over its share of one subset."""

    def __init__(self, share: Subset, window: int, key: tuple[Any, ...]) -> None:
        shuffle = permutation(len(share.segments), *key, "shards")
        self._segments = [share.segments[number] for number in shuffle]
        self._starts = [0, *accumulate(len(segment.rows) for segment in self._segments)]
        self._edges = edges = [*self._starts[:-1:window], self._starts[-1]]
        self._shuffle: Callable[[int], np.ndarray] = lru_cache(2)(
            lambda number: permutation(edges[number + 1] - edges[number], *key, "window", number)
        )

    def sample(self, turn: int) -> Sample:
        window = bisect_right(self._edges, turn) - 1
        position = self._edges[window] + int(self._shuffle(window)[turn - self._edges[window]])
        number = bisect_right(self._starts, position) - 1
        shard, rows, first_id = self._segments[number]
        row = int(rows[position - self._starts[number]])
        return Sample(shard, row, first_id + row)
