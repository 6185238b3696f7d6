"""What a run shows: a progress bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from msda_dist.progress import hiding_waits
from msda_dist.storage.files import detach

_SECONDS_BETWEEN_LINES, _SECONDS_OF_SILENCE = 10, 4
_LOG_HEADING = "msda train, started "


class Display:
    """Every rank has a display, and only that of rank 0 shows anything."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: Progress | None = None
        self._steps, self._last_line = 0, -float("inf")
        self._log: Path | None = None
        self._unlogged: list[str] = []

    def keep_log(self, path: Path) -> None:
        """Copy all that is shown to a file, unless it is another's, such as redirected output."""
        if self._shown and not path.is_symlink() and (not path.exists() or _is_our_log(path)):
            detach(path)
            self._log, started = path, datetime.now().astimezone().isoformat(" ", "seconds")
            self.log("\n".join([_LOG_HEADING + started, *self._unlogged]))

    def log(self, text: str) -> None:
        if self._log is None:
            self._unlogged = [*self._unlogged[-20:], text]
            return
        with suppress(OSError), self._log.open("ab") as file:  # A checkpoint reports a full disk.
            file.write(f"{text}\n".encode(errors="backslashreplace"))

    def say(self, text: str) -> None:
        if self._shown:
            print(text, flush=True)
            self.log(text)

    def warn(self, text: str) -> None:
        if self._shown:
            print(f"Warning: {text}", file=sys.stderr, flush=True)
            self.log(f"Warning: {text}")

    def repeat(self, warnings: Collection[str]) -> None:
        """A run's last line. Its warnings have long scrolled away."""
        if self._shown and warnings:
            count = "1 warning" if len(warnings) == 1 else f"{len(warnings)} warnings"
            print(f"This run had {count}: {' | '.join(warnings)}", file=sys.stderr, flush=True)

    @contextmanager
    def progress(self, done: int, steps: int) -> Iterator[None]:
        self._steps, self._spoke_at = steps, time.monotonic()
        self._started = done, self._spoke_at
        with hiding_waits():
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
        if summary and (step == self._steps or now - self._last_line >= _SECONDS_BETWEEN_LINES):
            self._last_line = self._spoke_at = now
            (self.log if self._bar else self.say)(f"step {step}/{self._steps}  {summary}")
        elif self._shown and not self._bar and now - self._spoke_at >= _SECONDS_OF_SILENCE:
            (first, began), self._spoke_at = self._started, now
            left = timedelta(seconds=round((self._steps - step) * (now - began) / (step - first)))
            print(f"step {step}/{self._steps}  {summary or f'{left} left'}", flush=True)

    def _summary(self, step: int, line: Mapping[str, float]) -> str:
        left = timedelta(seconds=round((self._steps - step) * line["seconds_per_step"]))
        return f"loss {line['loss']:.3f}  {line['images_per_second']:,.0f} images/s  {left} left"


def _is_our_log(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_LOG_HEADING)) == _LOG_HEADING.encode()
