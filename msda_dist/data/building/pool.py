"""The worker processes of a build."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from msda_dist.data.libraries import needed_for
from msda_dist.errors import RunStopped
from msda_dist.progress import ProgressBar

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any], str], list[Any]]
"""Maps a function over items in the workers, and shows progress under a title."""


@contextmanager
def worker_pool(workers: int, track: ProgressBar) -> Iterator[ParallelMap]:
    if workers == 1:
        yield lambda work, items, title: list(track(map(work, items), len(items), title))
        return
    with needed_for("Writing shards", "webdataset"):
        import webdataset  # noqa: F401  # The workers inherit it, which saves each the import.

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _end_with_parent)
    try:
        pool.submit(int).result()  # Forks now, while this process is still small.
        yield lambda work, items, title: list(track(pool.map(work, items), len(items), title))
    except BrokenExecutor:
        raise RunStopped(
            "A worker was killed, most likely for lack of memory. Run the same command with fewer "
            "--workers to continue."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """An orphaned worker would go on writing in the staging folder that the next build uses."""

    def watch() -> None:
        parent.join()  # type: ignore[union-attr]
        os._exit(1)

    parent = multiprocessing.parent_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
