"""The table of `msda results`, from any run folders. A study's table is in `study_table.py`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from msda_dist.config.comparing import differing_settings
from msda_dist.errors import InputError
from msda_dist.reports.cells import (
    ORACLE_MARK,
    Cell,
    TableRow,
    TextTable,
    fault_mark,
    tabulate,
    tabulate_differences,
)
from msda_dist.reports.published import compare_with_papers
from msda_dist.runs.folder import RESULT, changed_keys
from msda_dist.runs.health import find_fault
from msda_dist.runs.reader import RunReader

_VARIES_WITHIN_A_ROW = ("data.target", "data.sources", "train.seed", "shards of ")


def rows_of_runs(places: Sequence[Path]) -> dict[str, list[RunReader]]:
    """The runs in or below `places`, by row. A row's runs differ only in target and seed."""
    paths = {path.parent.resolve() for place in places for path in place.rglob(RESULT)}
    rows: dict[str, list[RunReader]] = {}
    first_settings: dict[str, dict] = {}
    for run in map(RunReader, sorted(paths, key=lambda path: (path / RESULT).stat().st_mtime)):
        if not run.record or run.accuracy is None:
            continue
        config, identity, label = run.record["config"], run.record["identity"], row_label(run)
        settings = {k: v for k, v in identity.items() if not k.startswith(_VARIES_WITHIN_A_ROW)}
        settings["data.root"] = config["data.root"]
        if keys := changed_keys(first_settings.setdefault(label, settings), settings):
            label += f" ({', '.join(f'{key}={(config | settings).get(key)}' for key in keys)})"
        rows.setdefault(label, []).append(run)
    if not rows:
        where = ", ".join(map(str, places))
        raise InputError(f"Found no finished run with a labelled target in {where}.")
    return rows


def row_label(run: RunReader) -> str:
    label = run.record["config"]["run.name"] or run.record["identity"]["method.name"]
    if run.result["oracle"]:
        label += ORACLE_MARK
    if count := run.result.get("target_labels"):
        label += f" ({count:,} target labels)"
    return label


def results_tables(by_label: Mapping[str, Sequence[RunReader]]) -> list[TextTable]:
    """The accuracies, then the settings in which rows differ, then any comparison with a paper."""
    targets = sorted({run.settings["data.target"] for runs in by_label.values() for run in runs})
    rows = [_row(label, runs, targets) for label, runs in by_label.items()]
    comparison = compare_with_papers(rows, targets)
    accuracies = tabulate("accuracy, %", targets, [*rows, *comparison.published], Cell.text)
    tables = [TextTable(comparison.note, accuracies)]
    settings = {label: [run.settings for run in runs] for label, runs in by_label.items()}
    if differences := differing_settings(settings):
        caption = "Beside their methods, the rows differ in:"
        tables.append(TextTable(caption, tabulate_differences(differences)))
    return [*tables, *comparison.tables()]


def _row(label: str, runs: Sequence[RunReader], targets: list[str]) -> TableRow:
    """Of several runs with one target and seed, the last counts."""
    by_target: dict[str, dict[int, RunReader]] = defaultdict(dict)
    for run in runs:
        by_target[run.settings["data.target"]][run.settings["train.seed"]] = run
    columns = [list(by_target[target].values()) for target in targets]
    counted = [run for column in columns for run in column]
    accuracies = [[100 * (run.accuracy or 0) for run in column] for column in columns]
    mean = fmean(map(fmean, accuracies)) if all(accuracies) else None
    cells = [*map(Cell.over_seeds, accuracies), Cell(mean)]
    marked = [
        replace(cell, fault=fault_mark(list(map(find_fault, column))))
        for cell, column in zip(cells, [*columns, counted], strict=True)
    ]
    return TableRow(label, marked, counted)
