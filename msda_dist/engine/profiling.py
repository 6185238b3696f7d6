"""A `torch.profiler` trace of a few steps, for Perfetto or chrome://tracing."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from torch.profiler import profile

_WARM_UP = 5


def profiled(steps: Iterator[int], remaining: int, count: int, path: Path) -> Iterator[int]:
    """Pass `steps` on, and record `count` of them. A short run gives up its warm-up first."""
    if count and remaining:
        yield from islice(steps, min(_WARM_UP, max(0, remaining - count)))
        with profile(record_shapes=True) as profiler:
            yield from islice(steps, min(count, remaining))
        profiler.export_chrome_trace(str(path))
    yield from steps
