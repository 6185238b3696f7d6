"""Showing progress on the standard error stream: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

_SECONDS_BETWEEN_LINES = 5

ProgressBar = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Takes items, their number and a title, and yields the items while it shows progress."""


def no_progress(items: Iterable[Any], total: int, title: str) -> Iterable[Any]:
    return items


def track(items: Iterable[Any], total: int, title: str) -> Iterator[Any]:
    if sys.stderr.isatty():
        from rich import progress
        from rich.markup import escape

        yield from progress.track(items, escape(title), total, transient=True, console=_console())
        return
    say = now_and_then()
    for done, item in enumerate(items, 1):
        say(f"{title}: {done / total:.0%}")
        yield item


def watch(stream: Any, size: int, title: str) -> AbstractContextManager[Any]:
    """Wrap a stream of `size` bytes, so that reading it shows a bar on a terminal."""
    from rich.progress import wrap_file

    quiet = not sys.stderr.isatty()
    return wrap_file(stream, size, description=title, console=_console(), disable=quiet)


def now_and_then() -> Callable[[str], None]:
    """Return a function that prints a line at most every few seconds, and drops the others."""
    last = time.monotonic()

    def say(line: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(line, file=sys.stderr, flush=True)

    return say


def _console() -> Any:
    from rich.console import Console

    return Console(stderr=True)


def first_few(texts: Sequence[str], count: int = 5) -> str:
    """A list for a message, with an ellipsis in place of any that are left out."""
    return ", ".join([*texts[:count], "…"] if len(texts) > count else texts)
