"""A lock that only avoids duplicate work, so a waiter may go ahead once its holder has stalled."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

PATIENCE = 60
"""Seconds without a sign of progress, after which the lock's holder counts as stalled."""


@contextmanager
def work_lock(path: Path, on_waiting: Callable[[], None]) -> Iterator[bool]:
    """Yield whether the lock is held. If not, its holder has stalled, and the caller goes ahead."""
    lock, seen, since = FileLock(path.with_suffix(".lock")), None, time.monotonic()
    has_waited = False
    while not lock.is_locked and time.monotonic() - since < PATIENCE:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            if not has_waited:
                on_waiting()
            has_waited = True
            if (latest := _latest_progress(path)) != seen:
                seen, since = latest, time.monotonic()
    try:
        yield lock.is_locked
    finally:
        lock.release()


def show_progress(path: Path) -> None:
    """The lock's holder calls this as it works, so that the others keep waiting."""
    path.with_suffix(".progress").touch()


def _latest_progress(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.with_suffix(".progress").stat().st_mtime_ns
    return None
