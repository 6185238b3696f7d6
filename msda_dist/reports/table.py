"""The rows of `msda results`, from any run folders. A study's rows are in `study_table.py`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.reports.cells import (
    Cell,
    TableRow,
    TextTable,
    fault_mark,
    gap_mark,
    target_labels_note,
)
from msda_dist.reports.results_table import (
    SOURCE_ONLY,
    Layout,
    ResultsTable,
    TableSource,
    results_table,
)
from msda_dist.reports.text_tables import text_tables
from msda_dist.runs.folder import FAILURE, RESULT, changed_keys
from msda_dist.runs.health import find_fault
from msda_dist.runs.method_source import METHOD_SOURCE, SOURCE, has_same_code, identity
from msda_dist.runs.reader import RunReader
from msda_dist.settings import Values

_VARIES_WITHIN_A_ROW = ("data.target", "data.sources", "train.seed", "shards of ")


def rows_of_runs(places: Sequence[Path]) -> dict[str, list[RunReader]]:
    """The runs in or below `places`, by row. A row's runs differ only in target and seed.

    Runs that diverged or collapsed before their end count too, or a row would show its lucky seeds.
    """
    ends = (path for name in (RESULT, FAILURE) for place in places for path in place.rglob(name))
    folders = (path.parent.resolve() for path in sorted(ends, key=lambda p: p.stat().st_mtime))
    runs = [run for run in map(RunReader, dict.fromkeys(folders)) if run.record]
    if not (finished := [run for run in runs if run.accuracy is not None]):
        where = ", ".join(map(str, places))
        raise InputError(f"Found no finished run with a labelled target in {where}.")
    stopped = [run for run in runs if run.failure.get("kind") in ("diverged", "collapsed")]
    rows: dict[str, list[RunReader]] = {}
    first_settings: dict[str, Values] = {}
    labels: dict[tuple[str, str], str] = {}
    sources: list[bytes] = []
    for run in (*finished, *stopped):
        label, settings = row_label(run), _settings(run, sources)
        if keys := changed_keys(first_settings.setdefault(label, settings), settings):
            values = run.record["config"] | settings
            label += f" ({', '.join(f'{key}={values.get(key)}' for key in keys)})"
        # Only a result tells of target labels, so a stopped run takes the label of a finished one.
        usual = labels.setdefault((_name(run), json.dumps(settings, sort_keys=True)), label)
        rows.setdefault(label if run.result else usual, []).append(run)
    return rows


def row_label(run: RunReader) -> str:
    return _name(run) + _note(run)


def runs_table(by_label: Mapping[str, Sequence[RunReader]], layout: Layout) -> ResultsTable:
    configs = [run.record["config"] for runs in by_label.values() for run in runs]
    targets = sorted({config["data.target"] for config in configs})
    seeds = sorted({config["train.seed"] for config in configs})
    rows = {label: _row(label, runs, targets, len(seeds)) for label, runs in by_label.items()}
    return results_table(TableSource("runs", targets, seeds, rows, SOURCE_ONLY), layout)


def results_tables(by_label: Mapping[str, Sequence[RunReader]]) -> list[TextTable]:
    return text_tables(runs_table(by_label, Layout()))


def _name(run: RunReader) -> str:
    return run.record["config"]["run.name"] or run.record["identity"]["method.name"]


def _note(run: RunReader) -> str:
    return target_labels_note(bool(run.result.get("oracle")), [run])


def _settings(run: RunReader, sources: list[bytes]) -> Values:
    """What a row's runs share. `sources` collects users' methods, whose comments do not count."""
    stored = run.record["identity"]
    settings = {k: v for k, v in stored.items() if not k.startswith(_VARIES_WITHIN_A_ROW)}
    if METHOD_SOURCE in settings and (run.folder / SOURCE).is_file():
        sources.append(source := (run.folder / SOURCE).read_bytes())
        settings |= identity(next((s for s in sources if has_same_code(s, source)), source))
    return settings | {"data.root": run.record["config"]["data.root"]}


def _row(label: str, runs: Sequence[RunReader], targets: list[str], seeds: int) -> TableRow:
    """Of several runs with one target and seed, the last that finished counts."""
    by_target: dict[str, dict[int, RunReader]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: bool(run.result)):
        by_target[run.record["config"]["data.target"]][run.record["config"]["train.seed"]] = run
    counted = [run for column in by_target.values() for run in column.values()]
    cells = [_cell(by_target[target], seeds) for target in targets]
    mean = Cell.over_targets(cells, list(map(find_fault, counted)))
    finished = [run for run in counted if run.result]
    competes = not runs[0].result.get("oracle")
    return TableRow(label, [*cells, mean], finished, note=_note(runs[0]), competes=competes)


def _cell(by_seed: Mapping[int, RunReader], seeds: int) -> Cell:
    runs = list(by_seed.values())
    if not runs:
        return Cell()
    if stopped := [run for run in runs if not run.result]:
        return Cell(why_missing=gap_mark(list(map(find_fault, stopped)), len(runs)))
    cell = Cell.over_seeds(
        {seed: 100 * (run.accuracy or 0) for seed, run in by_seed.items()}, runs[0]
    )
    return replace(
        cell, fault=fault_mark(list(map(find_fault, runs))), lacks_seeds=len(runs) < seeds
    )
