"""Carrying a trial's folder between the study's node and another, which need share no disk."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msda_dist.runs.folder import CHECKPOINTS, METRICS, RESULT
from msda_dist.storage.files import write_bytes


class TrialFiles:
    """The trials' folders on one node. Files are named from there."""

    def __init__(self, trials: Path) -> None:
        self._trials = trials

    def listing(self, trial: str) -> dict[str, int]:
        """When each file was changed, in an order in which a copy may stop at any point.

        A checkpoint comes after the log that reaches it, its marker after its tensors, and the
        result last.
        """
        files = (self._trials / trial).rglob("*")
        names = [path.relative_to(self._trials) for path in files if path.is_file()]
        names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
        names.sort(
            key=lambda n: (
                n.name == RESULT,
                CHECKPOINTS in n.parts[1:],
                n.name != METRICS,
                n.suffix == ".json",
            )
        )
        return {str(name): (self._trials / name).stat().st_mtime_ns for name in names}

    def read(self, name: str) -> bytes:
        return (self._trials / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        (self._trials / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(self._trials / name, content)

    def keep_only(self, trial: str, names: list[str]) -> None:
        for name in self.listing(trial).keys() - names:
            (self._trials / name).unlink()
            with suppress(OSError):
                (self._trials / name).parent.rmdir()


class TrialSync:
    """`home(method, *arguments)` calls the `TrialFiles` on the study's node."""

    def __init__(self, trials: Path, home: Callable[..., Any]) -> None:
        self._here, self._home = TrialFiles(trials), home
        self._sent: dict[str, int] = {}

    def fetch(self, trial: str) -> None:
        for name in self._home("listing", trial):
            self._here.write(name, self._home("read", name))
        self._sent |= self._here.listing(trial)

    def send(self, trial: str) -> None:
        with suppress(
            FileNotFoundError
        ):  # The run has replaced a checkpoint; the next send has it.
            listing = self._here.listing(trial)
            for name, changed in listing.items():
                if self._sent.get(name) != changed:
                    self._home("write", name, self._here.read(name))
                    self._sent[name] = changed
            self._home("keep_only", trial, list(listing))
