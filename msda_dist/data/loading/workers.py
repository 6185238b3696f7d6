"""Loading numbered items in order, ahead of need, in worker processes or in this one."""

import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from torch.utils.data import DataLoader, Dataset

from msda_dist.errors import Failure, as_failure

T = TypeVar("T")


@contextmanager
def loading(
    load: Callable[[int], T], numbers: range, workers: int, pin: bool
) -> Iterator[Iterator[T | Failure]]:
    """`load(number)` for each number. A failure arrives as an item, with its message whole."""
    with warnings.catch_warnings(
        action="ignore"
    ):  # About the number of workers: the user's choice.
        items = iter(
            DataLoader(
                _Items(load),
                batch_size=None,
                sampler=numbers,
                num_workers=workers,
                collate_fn=lambda item: item,
                pin_memory=pin,
                worker_init_fn=_outlive_signals,
                multiprocessing_context="fork" if workers else None,
            )
        )
    try:
        yield items
    finally:
        if workers:
            items._shutdown_workers()  # type: ignore[attr-defined]


class _Items(Dataset, Generic[T]):
    def __init__(self, load: Callable[[int], T]) -> None:
        self._load = load

    def __getitem__(self, number: int) -> T | Failure:
        try:
            return self._load(number)
        except (Failure, OSError) as error:
            return as_failure(error)


def _outlive_signals(_: Any) -> None:
    """Launchers signal the whole process group, and a worker's death would abort the last save."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
