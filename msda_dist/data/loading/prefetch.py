"""Fetching remote shards in the order of need, while training runs."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from msda_dist.data.manifest import Shard
from msda_dist.data.store import RemoteStore, Store
from msda_dist.errors import Failure

_STEPS_AHEAD = 200


@contextmanager
def prefetching(
    store: Store, shards_at: Callable[[int], Iterable[Shard]], steps: range
) -> Iterator[Callable[[int], None]]:
    """Prefetch in a thread. The caller must call the yielded function as each step begins."""
    if not isinstance(store, RemoteStore):
        yield lambda step: None
        return
    prefetcher = _Prefetcher(store, shards_at, steps)
    threading.Thread(target=prefetcher.run, name="prefetch", daemon=True).start()
    try:
        yield prefetcher.reached
    finally:
        prefetcher.reached(steps.stop)


class _Prefetcher:
    """Looks ahead only while the shards still to be used fill at most half of the cache."""

    def __init__(
        self, store: RemoteStore, shards_at: Callable[[int], Iterable[Shard]], steps: range
    ) -> None:
        self._store, self._shards_at, self._steps = store, shards_at, steps
        self._now, self._moved = steps.start, threading.Condition()
        self._last_needed: dict[Shard, int] = {}

    def reached(self, step: int) -> None:
        with self._moved:
            self._now = step
            self._moved.notify()

    def run(self) -> None:
        # A fault is left for the loader, which meets it too and can stop the run in good order.
        with suppress(Failure, OSError):
            for step in self._steps:
                for shard in {shard.path: shard for shard in self._shards_at(step)}.values():
                    with self._moved:
                        while not self._may_fetch(step, shard):
                            self._moved.wait()
                    if step < self._now:
                        break
                    if shard not in self._last_needed:
                        self._store.open(shard.index).close()
                        self._store.open(shard).close()
                    self._last_needed[shard] = step
                if self._now >= self._steps.stop:
                    return

    def _may_fetch(self, step: int, shard: Shard) -> bool:
        if step < self._now:
            return True
        if step > self._now + _STEPS_AHEAD:
            return False
        if shard in self._last_needed:
            return True
        self._last_needed = {s: last for s, last in self._last_needed.items() if last >= self._now}
        return shard.size + sum(s.size for s in self._last_needed) <= self._store.cache.limit / 2
