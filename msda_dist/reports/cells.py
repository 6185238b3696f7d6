"""The parts of a table of results: a row for each method, and a column for each target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from msda_dist.config.comparing import Differences
from msda_dist.runs.health import Fault
from msda_dist.runs.reader import RunReader

NEGATIVE = "↓"
ORACLE_MARK = " (trained on target labels)"

Rename = Callable[[str], str]
"""Turns a row's label into the text that a table shows for it."""


class TextTable(NamedTuple):
    caption: str
    rows: list[list[str]]
    """The first row is the header."""
    name: str = ""


@dataclass(frozen=True)
class Cell:
    mean: float | None = None
    deviation: float | None = None
    gain: float | None = None
    margin: float | None = None
    """Half the width of the gain's confidence interval."""
    is_negative_transfer: bool = False
    why_missing: str = ""
    fault: str = ""
    """Says so if a run behind the figure has collapsed or diverged."""

    @classmethod
    def over_seeds(cls, values: Sequence[float]) -> "Cell":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None) if values else cls()

    def text(self, places: int = 1) -> str:
        if self.mean is None:
            return self.why_missing
        text = f"{self.mean:.{places}f}"
        text += "" if self.deviation is None else f" ± {self.deviation:.{places}f}"
        if self.is_negative_transfer:
            text += f" {NEGATIVE}"
        return f"{text} ({self.fault})" if self.fault else text


@dataclass(frozen=True)
class TableRow:
    label: str
    cells: list[Cell]
    """One for each target, and then one for their mean."""
    runs: Sequence[RunReader] = ()
    """The finished runs behind the cells."""
    chosen: str = ""
    """In a study, the settings that won among the row's `candidates`."""
    candidates: int = 0
    is_chosen_by_accuracy: bool = False
    paper: str | None = None
    """The paper that printed the row, if we did not measure it."""
    competes: bool = False
    """Whether the row can be the best of a column. Published rows and an oracle's cannot."""
    left_out: Sequence[tuple[str, str]] = ()
    """The settings of each candidate that cannot win, and why."""


def fault_mark(faults: Sequence[Fault | None]) -> str:
    """What a cell says of the runs behind it, given each run's fault."""
    kinds = [fault.kind for fault in faults if fault]
    text = " or ".join(sorted(set(kinds)))
    return f"{len(kinds)} of {len(faults)} {text}" if 0 < len(kinds) < len(faults) else text


def signed(points: float) -> str:
    return f"{points:+z.1f}".replace("-", "−")


def tabulate(
    corner: str,
    targets: list[str],
    rows: Sequence[TableRow],
    text: Callable[[Cell], str],
    rename: Rename = str,
) -> list[list[str]]:
    """Rows of text, the header first. A single target gets no column for the mean."""
    columns = [*targets, "mean"] if len(targets) > 1 else targets
    body = ([rename(row.label), *map(text, row.cells[: len(columns)])] for row in rows)
    return [[corner, *columns], *body]


def tabulate_differences(differences: Differences, rename: Rename = str) -> list[list[str]]:
    body = (
        [key, value, ", ".join(map(rename, labels))]
        for key, by_value in differences.items()
        for value, labels in by_value.items()
    )
    return [["setting", "value", "rows"], *body]
