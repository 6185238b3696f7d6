"""The rows of a study's table: a cell for each target, over all of the study's seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from msda_dist.reports.cells import Cell, TableRow, fault_mark, gap_mark, target_labels_note
from msda_dist.reports.results_table import Layout, ResultsTable, TableSource, results_table
from msda_dist.studies.folder import Candidate, Row, Trial
from msda_dist.studies.outcome import describe_faults
from msda_dist.studies.results import StudyResults


def study_table(results: StudyResults, layout: Layout | None = None) -> ResultsTable:
    study, left_out = results.study, defaultdict(list)
    for row, candidate, trials in results.left_out():
        left_out[row.label].append((str(candidate), describe_faults(results, trials)))
    has_chosen = any(len(row.candidates) > 1 for row in study.rows)
    source = TableSource(
        name=study.name,
        targets=study.targets,
        seeds=study.seeds,
        rows={row.label: _table_row(results, row, left_out[row.label]) for row in study.rows},
        baseline=study.baseline,
        measure="accuracy" if study.labelled else results.among_methods,
        rule=results.among_settings if has_chosen else None,
        rule_in_words=results.rule_in_words,
        row_names=study.row_names,
        column_names=study.column_names,
    )
    return results_table(source, layout or Layout())


def _table_row(results: StudyResults, row: Row, left_out: list[tuple[str, str]]) -> TableRow:
    shown = results.shown(row)
    runs = map(results.run, shown.trials if shown else ())
    finished = [run for run in runs if run.record and run.result]
    note = target_labels_note(row.trains_on_target_labels, finished)
    return TableRow(
        row.label + note,
        _cells(results, shown) if shown else _cells_without_winner(results, row),
        finished,
        note=note,
        chosen=str(shown) if shown else "none",
        candidates=len(row.candidates),
        is_chosen_by_accuracy=len(row.candidates) > 1 and results.among_settings == "oracle",
        competes=not row.trains_on_target_labels,
        left_out=left_out,
    )


def _cells(results: StudyResults, candidate: Candidate) -> list[Cell]:
    by_target: dict[str, list[Trial]] = {target: [] for target in results.study.targets}
    for trial in candidate.trials:
        by_target[trial.target].append(trial)
    cells = []
    for trials, values in zip(by_target.values(), results.columns(candidate), strict=False):
        if values:
            by_seed = {trial.seed: value for trial, value in zip(trials, values, strict=True)}
            cell = Cell.over_seeds(by_seed, results.run(trials[0]))
            cells.append(replace(cell, fault=fault_mark(list(map(results.fault, trials)))))
        else:
            cells.append(Cell(why_missing=_reason_for_gap(results, trials)))
    return [*cells, Cell.over_targets(cells, list(map(results.fault, candidate.trials)))]


def _cells_without_winner(results: StudyResults, row: Row) -> list[Cell]:
    faults = [next(filter(None, map(results.fault, c.trials)), None) for c in row.candidates]
    reason = fault_mark(faults) if faults and all(faults) else "missing"
    return [Cell(why_missing=reason)] * (len(results.study.targets) + 1)


def _reason_for_gap(results: StudyResults, trials: Sequence[Trial]) -> str:
    if lacking := [trial for trial in trials if not results.run(trial).result]:
        return gap_mark(list(map(results.fault, lacking)), len(trials))
    fault = next(filter(None, map(results.fault, trials)), None)
    return fault.kind if fault else "no score"
