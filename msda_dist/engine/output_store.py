"""Where an `OutputCache` keeps a line of numbers for each image: in memory, or in files."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from msda_dist.data.loading.feature_files import FeatureFiles
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.manifest import Shard
from msda_dist.errors import Outage


class OutputStore:
    """Each shard has one table, whose first column holds the images' rows in the shard, sorted."""

    def __init__(self, files: FeatureFiles | None) -> None:
        self._files = files
        self._rows: dict[Shard, np.ndarray] = {}
        self._in_memory: dict[Shard, np.ndarray] = {}

    def has(self, subset: Subset) -> np.ndarray:
        """A flag for each image."""
        flags = np.zeros(len(subset), bool)
        for shard, rows, places in _by_shard(subset):
            if shard not in self._rows and self._files and self._files.has(shard):
                self._rows[shard] = np.array(self._table(shard)[:, 0])
            flags[places] = np.isin(rows, self._rows.get(shard, ()))
        return flags

    def get(self, subset: Subset) -> np.ndarray:
        lines, order = [], []
        for shard, rows, places in _by_shard(subset):
            table = self._table(shard)
            found = table[np.searchsorted(table[:, 0], rows).clip(max=len(table) - 1)]
            if not np.array_equal(found[:, 0], rows):
                raise Outage("Another job has changed the feature cache. Run the command again.")
            lines.append(found[:, 1:])
            order.append(places)
        return np.concatenate(lines)[np.concatenate(order).argsort()]

    def add(self, subset: Subset, lines: np.ndarray) -> None:
        for shard, rows, places in _by_shard(subset):
            table = np.insert(lines[places], 0, rows, axis=1)
            if shard in self._rows:
                table = np.vstack([table, self._table(shard)])
            self._rows[shard], first = np.unique(table[:, 0], return_index=True)
            if self._files:
                self._files.keep(shard, table[first])
            else:
                self._in_memory[shard] = table[first]

    def _table(self, shard: Shard) -> np.ndarray:
        """No file stays open, since there may be more shards than a process can have files."""
        return self._files.open(shard) if self._files else self._in_memory[shard]


def _by_shard(subset: Subset) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
    """Each shard once, with the rows that `subset` has of it and their places in `subset`."""
    rows, places, start = defaultdict(list), defaultdict(list), 0
    for segment in subset.segments:
        rows[segment.shard].append(np.asarray(segment.rows))
        places[segment.shard].append(np.arange(start, start + len(segment.rows)))
        start += len(segment.rows)
    for shard in rows:
        yield shard, np.concatenate(rows[shard]), np.concatenate(places[shard])
