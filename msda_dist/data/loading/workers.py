"""Loading numbered items in order, ahead of need, in worker processes or in this one."""

import gc
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from torch.utils.data import DataLoader

from msda_dist.errors import Failure, as_failure

T = TypeVar("T")

# A worker that collected its parent's garbage could free a CUDA tensor, which a fork cannot do.
os.register_at_fork(after_in_child=gc.freeze)


@contextmanager
def loading(
    load: Callable[[int], T], numbers: range, workers: int, pin: bool
) -> Iterator[Iterator[T | Failure]]:
    """Yield `load(number)` for each number. A failure comes as an item, with its message whole."""

    def load_or_fail(number: int) -> T | Failure:
        try:
            return load(number)
        except (Failure, OSError) as error:
            return as_failure(error)

    # torch warns when there are more workers than cores, but that is the user's choice.
    with warnings.catch_warnings(action="ignore"):
        loader: DataLoader[int] = DataLoader(
            numbers,  # type: ignore[arg-type]
            batch_size=None,
            num_workers=workers,
            collate_fn=load_or_fail,  # type: ignore[arg-type]
            pin_memory=pin,
            worker_init_fn=_ignore_signals,
            multiprocessing_context="fork" if workers else None,
        )
        items = iter(loader)
    try:
        yield items
    finally:
        if workers:
            items._shutdown_workers()  # type: ignore[attr-defined]


def _ignore_signals(_: Any) -> None:
    """Launchers signal the whole process group, and a worker's death would abort the last save."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
