"""The table of results: a row for each method, a column for each target, and the spread over seeds.

`msda results` fills it from any run folders, here. A study fills it in `study_table.py`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

from msda_dist.config.comparing import Differences, differing_settings
from msda_dist.errors import InputError
from msda_dist.runs.folder import RESULT, changed_keys
from msda_dist.runs.health import Fault, fault_of
from msda_dist.runs.reader import RunReader

NEGATIVE = "↓"
ORACLE_MARK = " (trained on target labels)"
_VARIES_WITHIN_A_ROW = ("data.target", "data.sources", "train.seed", "shards of ")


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
    """It is set if a run behind the figure has collapsed or diverged, and says which."""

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


def fault_mark(faults: Sequence[Fault | None]) -> str:
    """What a cell says of the runs behind it, given each one's fault."""
    kinds = [fault.kind for fault in faults if fault]
    text = " or ".join(sorted(set(kinds)))
    return f"{len(kinds)} of {len(faults)} {text}" if 0 < len(kinds) < len(faults) else text


@dataclass(frozen=True)
class TableRow:
    label: str
    cells: list[Cell]
    """One for each target, and then one for their mean."""
    chosen: str = ""
    """In a study, the settings that won among the row's `candidates`."""
    candidates: int = 0
    paper: str | None = None
    """Where the row was published, if it is not our own."""
    competes: bool = False
    """Whether it can be the best of a column. Published rows and an oracle's cannot."""
    left_out: Sequence[tuple[str, str]] = ()
    """The settings of each of its candidates that cannot win, and why."""


def tabulate(
    corner: str, targets: list[str], rows: Sequence[TableRow], text: Callable[[Cell], str]
) -> list[list[str]]:
    """Rows of text, the header first. A single target gets no column for the mean."""
    columns = [*targets, "mean"] if len(targets) > 1 else targets
    body = ([row.label, *map(text, row.cells[: len(columns)])] for row in rows)
    return [[corner, *columns], *body]


def tabulate_differences(
    differences: Differences, name: Callable[[str], str] = str
) -> list[list[str]]:
    body = (
        [key, value, ", ".join(map(name, labels))]
        for key, by_value in differences.items()
        for value, labels in by_value.items()
    )
    return [["setting", "value", "rows"], *body]


def accuracy_table(by_label: Mapping[str, Sequence[RunReader]]) -> list[list[str]]:
    found: dict[str, dict[str, dict[int, RunReader]]] = defaultdict(lambda: defaultdict(dict))
    for label, runs in by_label.items():
        for run in runs:
            target, seed = (run.settings[key] for key in ("data.target", "train.seed"))
            found[label][target][seed] = run

    targets = sorted({target for by_target in found.values() for target in by_target})
    rows = []
    for label, by_target in found.items():
        columns = [by_target[target].values() for target in targets]
        seeds = [[100 * (run.accuracy or 0) for run in column] for column in columns]
        faults = [list(map(fault_of, column)) for column in columns]
        cells = [
            *map(Cell.over_seeds, seeds),
            Cell(fmean(map(fmean, seeds)) if all(seeds) else None),
        ]
        marks = map(fault_mark, [*faults, [fault for each in faults for fault in each]])
        marked = [replace(cell, fault=mark) for cell, mark in zip(cells, marks, strict=True)]
        rows.append(TableRow(label, marked))
    return tabulate("accuracy, %", targets, rows, Cell.text)


def differences_among(by_label: Mapping[str, Sequence[RunReader]]) -> Differences:
    """The settings in which the rows of `accuracy_table` differ."""
    rows = by_label.items()
    return differing_settings({label: [run.settings for run in runs] for label, runs in rows})


def rows_of_runs(places: Sequence[Path]) -> dict[str, list[RunReader]]:
    """The runs in or below `places`, by row. A row's runs differ only in target and seed."""
    paths = {path.parent.resolve() for place in places for path in place.rglob(RESULT)}
    rows: dict[str, list[RunReader]] = {}
    settings: dict[str, dict] = {}
    for run in map(RunReader, sorted(paths, key=lambda path: (path / RESULT).stat().st_mtime)):
        if not run.record or run.accuracy is None:
            continue
        config, identity = run.record["config"], run.record["identity"]
        label = config["run.name"] or identity["method.name"]
        label += ORACLE_MARK if run.result["oracle"] else ""
        if count := run.result.get("target_labels"):
            label += f" ({count:,} target labels)"
        own = {k: v for k, v in identity.items() if not k.startswith(_VARIES_WITHIN_A_ROW)}
        own["data.root"] = config["data.root"]
        if keys := changed_keys(settings.setdefault(label, own), own):
            label += f" ({', '.join(f'{key}={(config | own).get(key)}' for key in keys)})"
        rows.setdefault(label, []).append(run)
    if not rows:
        where = ", ".join(map(str, places))
        raise InputError(f"Found no finished run with a labelled target in {where}.")
    return rows
