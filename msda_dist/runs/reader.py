"""Reading what a run folder holds so far, for reports and studies."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from msda_dist.runs import metrics, snapshots
from msda_dist.runs.folder import FAILURE, METRICS, RECORD, RESULT, SNAPSHOTS, RunFolder


class RunReader:
    """Reads each file once. A file that is not there yet reads as empty."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)

    @cached_property
    def record(self) -> dict[str, Any]:
        return self.folder.read(RECORD) or {}

    @cached_property
    def result(self) -> dict[str, Any]:
        return self.folder.read(RESULT) or {}

    @cached_property
    def failure(self) -> dict[str, Any]:
        """Why the latest start failed, unless the run has finished."""
        return {} if self.result else self.folder.read(FAILURE) or {}

    @cached_property
    def lines(self) -> list[dict[str, float]]:
        return [line for line, _ in metrics.read(self.folder / METRICS)]

    @property
    def accuracy(self) -> float | None:
        return self.result["target"]["accuracy"] if self.result else None

    @property
    def settings(self) -> dict[str, Any]:
        """The config of a finished run by dotted key, with the precision that it really had."""
        return self.record["config"] | {"engine.precision": self.result["engine"]["precision"]}

    @property
    def seconds_per_step(self) -> float | None:
        """The median over the log. The first step is left out, because it includes compiling."""
        seconds = self.series("seconds_per_step")[1][1:]
        return float(np.median(seconds)) if len(seconds) else None

    def logged(self, prefix: str = "") -> list[str]:
        return list({key: None for line in self.lines for key in line if key.startswith(prefix)})

    def series(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps that logged `key`, and its values."""
        pairs = [(line["step"], line[key]) for line in self.lines if key in line]
        steps, values = np.array(pairs, float).reshape(-1, 2).T
        return steps, values

    def snapshots(self, count: int) -> list[snapshots.Snapshot]:
        """At most `count` snapshots, evenly spread and ending with the latest."""
        paths = snapshots.stored(self.folder / SNAPSHOTS)
        chosen = {-(-len(paths) * number // count) - 1 for number in range(1, count + 1)}
        return [snapshots.read(path) for number, path in enumerate(paths) if number in chosen]
