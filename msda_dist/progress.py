"""Showing long waits on the standard error stream, with the time that is left.

    for item in track(items, len(items), "Reading"): ...
    with waiting("Exporting the model", seconds=10): ...

A terminal gets a line that is redrawn, and a log gets a line every few seconds. A short wait
shows nothing. Waits may be nested, and only rank 0 shows its waits.
"""

import mmap
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

_SECONDS_BETWEEN_LINES = 4.0
_SECONDS_BETWEEN_REDRAWS = 0.25
_SHORT_SECONDS = 1.0
"""A shorter wait is not drawn on a terminal, and says little about how long the next will take."""

ProgressBar = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Takes items, their number and a title, and yields the items while it shows progress."""

_lock = threading.RLock()
_slowness: dict[str, float] = {}
"""By title: how many times as long as its guess the last such wait took."""
_parts_done = memoryview(mmap.mmap(-1, 8)).cast("d")
"""The sum of all calls of `part_done`, in memory that forked workers share."""


class Wait:
    """The time left comes from the pace so far, or from `seconds` until anything is done."""

    def __init__(self, title: str, seconds: float | None, total: float | None) -> None:
        self.title, self.total, self.done = title, total, 0.0
        self._seconds, self._started = seconds, time.monotonic()
        self._parts_before, self._last_seen = _parts_done[0], 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        self._note_pace(self.done)

    def __str__(self) -> str:
        self._note_pace(max(self.done, _parts_done[0] - self._parts_before))
        title = "".join(letter if letter.isprintable() else " " for letter in self.title)
        share = f"{int(100 * min(self._last_seen / self.total, 1))}%, " if self.total else ""
        if self._seconds is None:
            return f"{title}: {share}{duration(self.elapsed)} so far"
        if (left := self._seconds - self.elapsed) < -_SHORT_SECONDS:
            return f"{title}: {share}{duration(self.elapsed)} so far, longer than expected"
        return f"{title}: {share}about {duration(left)} left"

    def _note_pace(self, done: float) -> None:
        """An item that is overdue slows the pace too."""
        is_overdue = self._seconds is not None and self.elapsed > self._seconds
        if self.total and done and (done > self._last_seen or is_overdue):
            self._last_seen, self._seconds = done, self.elapsed * self.total / done


class _Display(threading.Thread):
    """Shows `waits` from another thread, so that the work need not stop to do so."""

    def __init__(self, waits: list[Wait]) -> None:
        super().__init__(daemon=True)
        self.waits = waits
        """The outermost comes first."""
        self._has_ended = threading.Event()
        if os.environ.get("RANK", "0") == "0":
            self.start()

    def end(self) -> None:
        self._has_ended.set()
        if self.is_alive():
            self.join()

    def run(self) -> None:
        # While a training run's bar is live, rich has replaced the stream, and prints above it.
        is_free = sys.stderr is sys.__stderr__ and os.environ.get("TERM") != "dumb"
        with suppress(OSError, ValueError):  # The stream is closed, which need not end the work.
            if is_free and sys.stderr.isatty():
                self._redraw()
            while not self._has_ended.wait(_SECONDS_BETWEEN_LINES):
                if line := "; ".join(self._lines()):
                    print(f"{line}\n", end="", file=sys.stderr, flush=True)

    def _redraw(self) -> None:
        if self._has_ended.wait(_SHORT_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        console, shares_terminal = Console(stderr=True, soft_wrap=True), sys.stdout.isatty()
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=shares_terminal
        ) as live:
            while not self._has_ended.is_set():
                live.update(Text("\n".join(self._lines())), refresh=True)
                self._has_ended.wait(_SECONDS_BETWEEN_REDRAWS)

    def _lines(self) -> list[str]:
        waits = self.waits.copy()
        return [str(w) for w in waits if w is waits[0] or w.elapsed > _SHORT_SECONDS]


_display: _Display | None = None
"""There is one while any wait is under way."""


@contextmanager
def waiting(title: str, seconds: float | None = None, total: float | None = None) -> Iterator[Wait]:
    """Show a wait while the block runs. If it has a `total`, call `advance` as work gets done.

    `seconds` is a guess at its length, which only has to grow as the work does: it is corrected by
    how long the last wait of this title took.
    """
    global _display
    wait = Wait(title, seconds and seconds * _slowness.get(title, 1), total)
    with _lock:
        _display = _display or _Display([])
        waits = _display.waits
        waits.append(wait)
    try:
        yield wait
        if seconds and wait.elapsed > _SHORT_SECONDS:
            _slowness[title] = wait.elapsed / seconds
    finally:
        with _lock:
            waits.remove(wait)
            if _display and not _display.waits:
                _display.end()
                _display = None


@contextmanager
def hiding_waits() -> Iterator[None]:
    """Keep the waits that are under way out of sight, while a block shows its own progress."""
    global _display
    with _lock:
        hidden, _display = _display, None
        if hidden:
            hidden.end()
    try:
        yield
    finally:
        with _lock:
            if hidden and hidden.waits and not _display:
                _display = _Display(hidden.waits)


def track(items: Iterable[Any], total: int, title: str) -> Iterator[Any]:
    with waiting(title, total=total) as wait:
        for item in items:
            yield item
            wait.advance()


def no_progress(items: Iterable[Any], total: int, title: str) -> Iterable[Any]:
    return items


def part_done(share: float) -> None:
    """Count a share of an item that `track` is waiting for. A forked worker may call this."""
    _parts_done[0] += share


@contextmanager
def watch(stream: Any, size: int, title: str) -> Iterator[Any]:
    """Wrap a stream of `size` bytes, so that reading it shows progress."""
    with waiting(f"Downloading {title}", total=size) as wait:

        def read(count: int = -1) -> bytes:
            content = stream.read(count)
            wait.advance(len(content))
            return content

        yield SimpleNamespace(read=read)


def duration(seconds: float) -> str:
    seconds = max(1, round(seconds))
    if seconds < 100:
        return f"{seconds} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


def first_few(texts: Sequence[str], count: int = 5) -> str:
    """A list for a message, with an ellipsis in place of any that are left out."""
    return ", ".join([*texts[:count], "…"] if len(texts) > count else texts)
