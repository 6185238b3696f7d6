"""A study's table: rows by targets, with the spread over seeds and the paired gain."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from scipy.stats import t as student

from msda_dist.config.comparing import Differences, differing_settings
from msda_dist.errors import InputError, unknown
from msda_dist.reports.cells import ORACLE_MARK, Cell, TableRow, fault_mark
from msda_dist.reports.published import Comparison, compare_with_papers
from msda_dist.studies.folder import Candidate, Row, Study, Trial
from msda_dist.studies.outcome import describe_faults
from msda_dist.studies.results import StudyResults

CONFIDENCE = 0.95
_SOURCE_ONLY = "source_only"


@dataclass(frozen=True)
class StudyTable:
    measure: str
    """`accuracy`, in percent, or the selection score's name if a target has no labels."""
    targets: list[str]
    seeds: list[int]
    rule: str | None
    """The score that chose among a row's candidates, or None if no row had several."""
    rule_in_words: str
    baseline: str | None
    rows: list[TableRow]
    """The measured rows, and then any published ones."""
    name: str
    differences: Differences
    comparison: Comparison


def study_table(results: StudyResults, baseline: str | None = None) -> StudyTable:
    study, baseline = results.study, baseline or results.study.baseline
    values = {row.label: results.columns(results.shown(row)) for row in study.rows}
    if baseline is not None and baseline not in values:
        raise InputError("--baseline: " + unknown("row", baseline, values))
    left_out = defaultdict(list)
    for row, candidate, trials in results.left_out():
        left_out[row.label].append((str(candidate), describe_faults(results, trials)))
    rows = [
        _table_row(results, row, _cells(results, row, values, baseline), left_out[row.label])
        for row in study.rows
    ]
    comparison = compare_with_papers(rows if study.labelled else [], study.targets)
    has_chosen = any(len(row.candidates) > 1 for row in study.rows)
    return StudyTable(
        measure="accuracy" if study.labelled else results.among_methods,
        targets=study.targets,
        seeds=study.seeds,
        rule=results.among_settings if has_chosen else None,
        rule_in_words=results.rule_in_words,
        baseline=baseline if study.labelled else None,
        rows=[*rows, *comparison.published],
        name=study.name,
        differences=differing_settings({r.label: [run.settings for run in r.runs] for r in rows}),
        comparison=comparison,
    )


def paired_gain(values: Sequence[float], baseline: Sequence[float]) -> tuple[float, float | None]:
    """The mean difference over seeds, and the margin of its Student interval."""
    differences = [a - b for a, b in zip(values, baseline, strict=True)]
    if (count := len(differences)) == 1:
        return differences[0], None
    quantile = float(student.ppf((1 + CONFIDENCE) / 2, count - 1))
    return fmean(differences), quantile * stdev(differences) / math.sqrt(count)


def _table_row(
    results: StudyResults, row: Row, cells: list[Cell], left_out: list[tuple[str, str]]
) -> TableRow:
    shown = results.shown(row)
    runs = map(results.run, shown.trials if shown else ())
    finished = [run for run in runs if run.record and run.result]
    label = row.label + (ORACLE_MARK if row.trains_on_target_labels else "")
    if counts := sorted({run.result.get("target_labels", 0) for run in finished} - {0}):
        label += f" ({' or '.join(map(str, counts))} target labels)"
    return TableRow(
        label,
        cells,
        finished,
        chosen=str(shown) if shown else "none",
        candidates=len(row.candidates),
        is_chosen_by_accuracy=len(row.candidates) > 1 and results.among_settings == "oracle",
        competes=not row.trains_on_target_labels,
        left_out=left_out,
    )


def _cells(
    results: StudyResults, row: Row, values: dict[str, list[list[float]]], baseline: str | None
) -> list[Cell]:
    """`values` has, by row label and then by column, a value for every seed or else none."""
    shown, empty = results.shown(row), results.columns(None)
    # The oracle is scored on other images, and a score's difference is no gain in accuracy.
    is_paired = results.study.labelled and not row.trains_on_target_labels
    base = values[baseline] if baseline and row.label != baseline and is_paired else empty
    source_only = values.get(_SOURCE_ONLY, empty) if is_paired else empty
    reasons = _reasons_for_gaps(results, row, shown)
    marks = [
        fault_mark(list(map(results.fault, trials))) for trials in _by_column(results.study, shown)
    ]
    return list(map(_cell, values[row.label], base, source_only, reasons, marks))


def _by_column(study: Study, candidate: Candidate | None) -> list[list[Trial]]:
    """The candidate's trials on each target, and then all of them."""
    trials = candidate.trials if candidate else []
    by_target: dict[str, list[Trial]] = {target: [] for target in study.targets}
    for trial in trials:
        by_target[trial.target].append(trial)
    return [*by_target.values(), trials]


def _reasons_for_gaps(results: StudyResults, row: Row, shown: Candidate | None) -> list[str]:
    """What each column of the row says if it has no value."""
    if shown is None:
        faults = [next(filter(None, map(results.fault, c.trials)), None) for c in row.candidates]
        reason = fault_mark(faults) if faults and all(faults) else "missing"
        return [reason] * (len(results.study.targets) + 1)
    *on_targets, _ = _by_column(results.study, shown)
    return [*(_reason_for_gap(results, trials) for trials in on_targets), "missing"]


def _reason_for_gap(results: StudyResults, trials: Sequence[Trial]) -> str:
    lacking = [trial for trial in trials if not results.run(trial).result]
    fault = next(filter(None, map(results.fault, lacking or trials)), None)
    if not lacking:
        return fault.kind if fault else "no score"
    word = fault.kind if fault else "missing"
    if len(lacking) == len(trials):
        return word
    return f"{word} ({len(lacking)} of {len(trials)} seeds)"


def _cell(
    values: list[float], baseline: list[float], source_only: list[float], reason: str, fault: str
) -> Cell:
    """Each list has a value for every seed, or is empty."""
    if not values:
        return Cell(why_missing=reason)
    gain, margin = paired_gain(values, baseline) if baseline else (None, None)
    # Means are compared as printed, so that no figure is marked as below an equal one.
    is_below = bool(source_only) and round(fmean(values), 1) < round(fmean(source_only), 1)
    cell = Cell.over_seeds(values)
    return replace(cell, gain=gain, margin=margin, is_negative_transfer=is_below, fault=fault)
