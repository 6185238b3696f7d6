"""What a run shows: a progress bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 10


class Display:
    """Every rank has a display, and only that of rank 0 shows anything."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: Progress | None = None
        self._steps, self._last_line = 0, -float("inf")

    def say(self, text: str) -> None:
        if self._shown:
            print(text, flush=True)

    def warn(self, text: str) -> None:
        if self._shown:
            print(f"Warning: {text}", file=sys.stderr, flush=True)

    @contextmanager
    def progress(self, done: int, steps: int) -> Iterator[None]:
        self._steps = steps
        if not (self._shown and sys.stdout.isatty()):
            yield
            return
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
        with Progress(*columns, console=Console(), refresh_per_second=2) as self._bar:
            self._bar.add_task("starting", total=steps, completed=done)
            yield
        self._bar = None

    def advance(self, step: int, line: Mapping[str, float] | None) -> None:
        summary, now = self._summary(step, line) if line else None, time.monotonic()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=step, description=summary)
        elif summary and (step == self._steps or now - self._last_line >= _SECONDS_BETWEEN_LINES):
            self._last_line = now
            self.say(f"step {step}/{self._steps}  {summary}")

    def _summary(self, step: int, line: Mapping[str, float]) -> str:
        left = timedelta(seconds=round((self._steps - step) * line["seconds_per_step"]))
        return f"loss {line['loss']:.3f}  {line['images_per_second']:,.0f} images/s  {left} left"
