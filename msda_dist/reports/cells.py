"""The parts of a table of results: a row for each method, and a column for each target."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import NamedTuple

from msda_dist.runs.health import Fault
from msda_dist.runs.reader import RunReader

NEGATIVE = "↓"
MEAN = "mean"

Rename = Callable[[str], str]
"""Turns a row's label into the text that a table shows for it."""


class TextTable(NamedTuple):
    caption: str
    rows: list[list[str]]
    """The first row is the header."""
    name: str = ""
    """The stem of the names of the table's files."""
    bold: frozenset[tuple[int, int]] = frozenset()
    """The row and the column of each bold cell, as indices into `rows`."""
    number_columns: Container[int] = ()
    """In these columns a bare number is a number. Elsewhere it is a name, such as `007`."""


@dataclass(frozen=True)
class Cell:
    mean: float | None = None
    deviation: float | None = None
    gain: float | None = None
    margin: float | None = None
    """Half the width of the gain's confidence interval."""
    is_best: bool = False
    is_negative_transfer: bool = False
    why_missing: str = ""
    fault: str = ""
    """Says so if a run behind the figure has collapsed or diverged."""
    by_seed: Mapping[int, float] = field(default_factory=dict)
    resolution: float = 0
    """The points that one image is worth."""
    lacks_seeds: bool = False
    """Whether the table has seeds that this cell has not."""

    @classmethod
    def over_seeds(cls, by_seed: Mapping[int, float], run: RunReader | None = None) -> "Cell":
        """`run` is any of the runs, for the size of their target."""
        values = list(by_seed.values())
        deviation = stdev(values) if len(values) > 1 else None
        images = run.result["target"].get("labelled") if run else None
        resolution = 100 / images if images else 0
        return cls(fmean(values), deviation, by_seed=by_seed, resolution=resolution)

    @classmethod
    def over_targets(cls, cells: Sequence["Cell"], faults: Sequence[Fault | None]) -> "Cell":
        """The mean of a row's cells. It has a spread only if they all have the same seeds."""
        means, seeds = [c.mean for c in cells if c.mean is not None], cells[0].by_seed.keys()
        if len(means) < len(cells):
            return cls(why_missing="missing")
        if any(cell.by_seed.keys() != seeds for cell in cells):
            return cls(fmean(means), fault=fault_mark(faults))
        return replace(
            cls.over_seeds({seed: fmean(cell.by_seed[seed] for cell in cells) for seed in seeds}),
            fault=fault_mark(faults),
            resolution=math.hypot(*(cell.resolution for cell in cells)) / len(cells),
            lacks_seeds=cells[0].lacks_seeds,
        )

    def text(self, places: int = 1) -> str:
        if self.mean is None:
            return self.why_missing
        text = f"{self.mean:.{places}f}"
        text += "" if self.deviation is None else f" ± {self.deviation:.{places}f}"
        if self.is_negative_transfer:
            text += f" {NEGATIVE}"
        if self.lacks_seeds:
            text += " (1 seed)" if len(self.by_seed) == 1 else f" ({len(self.by_seed)} seeds)"
        return f"{text} ({self.fault})" if self.fault else text


@dataclass(frozen=True)
class TableRow:
    label: str
    cells: list[Cell]
    """One for each target, and then one for their mean."""
    runs: Sequence[RunReader] = ()
    """The finished runs behind the cells."""
    note: str = ""
    """The part of the label that tells of target labels. It stays when a user names the row."""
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


def gap_mark(lacking: Sequence[Fault | None], seeds: int) -> str:
    """What a cell says in place of a figure, given the fault of each run that has no result."""
    word = " or ".join(sorted({fault.kind if fault else "missing" for fault in lacking}))
    return word if len(lacking) == seeds else f"{word} ({len(lacking)} of {seeds} seeds)"


def target_labels_note(is_oracle: bool, runs: Sequence[RunReader]) -> str:
    note = " (trained on target labels)" if is_oracle else ""
    counts = sorted({run.result.get("target_labels", 0) for run in runs} - {0})
    return f"{note} ({' or '.join(f'{n:,}' for n in counts)} target labels)" if counts else note


def signed(points: float) -> str:
    return f"{points:+z.1f}".replace("-", "−")


def tabulate(
    columns: list[str], rows: Sequence[TableRow], text: Callable[[Cell], str], rename: Rename
) -> list[list[str]]:
    """Rows of text, the header first."""
    body = ([rename(row.label), *map(text, row.cells[: len(columns)])] for row in rows)
    return [["method", *columns], *body]
