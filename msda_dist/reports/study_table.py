"""A study's table: rows by targets, with the spread over seeds and the paired gain."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from statistics import fmean, stdev
from typing import Any

import yaml
from scipy.stats import t as student

from msda_dist.config.comparing import Differences, differing_settings
from msda_dist.errors import InputError, unknown
from msda_dist.reports.table import ORACLE_MARK, Cell, TableRow, fault_mark
from msda_dist.studies.folder import Candidate, Row, Study, Trial
from msda_dist.studies.outcome import faults_of
from msda_dist.studies.results import StudyResults

CONFIDENCE = 0.95
_SOURCE_ONLY = "source_only"


@dataclass(frozen=True)
class StudyTable:
    measure: str
    """It is `accuracy`, in percent, or the selection score's name if a target has no labels."""
    targets: list[str]
    seeds: list[int]
    rule: str | None
    """What chose among a row's candidates. It is None if no row had several."""
    rule_in_words: str
    baseline: str | None
    rows: list[TableRow]
    name: str
    differences: Differences
    published_note: str
    """What a reader should know of the published rows."""


def study_table(results: StudyResults, baseline: str | None = None) -> StudyTable:
    study = results.study
    rows, baseline = {row.label: row for row in study.rows}, baseline or study.baseline
    if baseline is not None and baseline not in rows:
        raise InputError("--baseline: " + unknown("row", baseline, rows))
    shown = {label: results.shown(row) for label, row in rows.items()}
    values = {label: results.columns(candidate) for label, candidate in shown.items()}
    left_out = defaultdict(list)
    for row, candidate, trials in results.left_out():
        left_out[row.label].append((str(candidate), faults_of(results, trials)))
    nothing = results.columns(None)
    own, settings = [], {}
    for label, row in rows.items():
        # The oracle is scored on other images, and a score's difference is no gain in accuracy.
        is_paired = study.labelled and not row.trains_on_target_labels
        base = values[baseline] if baseline and label != baseline and is_paired else nothing
        source_only = values.get(_SOURCE_ONLY, nothing) if is_paired else nothing
        winner = shown[label]
        reasons, marks = _reasons_for_gaps(results, row, winner), _marks(results, winner)
        columns = zip(values[label], base, source_only, reasons, marks, strict=True)
        cells = [_cell(*each) for each in columns]
        label += ORACLE_MARK if row.trains_on_target_labels else ""
        runs = map(results.run, winner.trials if winner else ())
        finished = [run for run in runs if run.record and run.result]
        if counts := sorted({run.result.get("target_labels", 0) for run in finished} - {0}):
            label += f" ({' or '.join(map(str, counts))} target labels)"
        settings[label] = [run.settings for run in finished]
        competes = not row.trains_on_target_labels
        chosen = str(winner) if winner else "none"
        own.append(
            TableRow(label, cells, chosen, len(row.candidates), None, competes, left_out[row.label])
        )
    has_chosen = any(len(row.candidates) > 1 for row in study.rows)
    printed = published().get(study.benchmark, {}) if study.labelled else {}
    return StudyTable(
        "accuracy" if study.labelled else results.among_methods,
        study.targets,
        study.seeds,
        results.among_settings if has_chosen else None,
        results.rule_in_words,
        baseline if study.labelled else None,
        [*own, *_published_rows(study, printed)],
        study.name,
        differing_settings(settings),
        printed.get("note", ""),
    )


def paired_gain(own: Sequence[float], other: Sequence[float]) -> tuple[float, float | None]:
    """The mean difference over seeds, and the margin of its Student interval."""
    differences = [a - b for a, b in zip(own, other, strict=True)]
    if (count := len(differences)) == 1:
        return differences[0], None
    quantile = float(student.ppf((1 + CONFIDENCE) / 2, count - 1))
    return fmean(differences), quantile * stdev(differences) / math.sqrt(count)


def _by_column(study: Study, candidate: Candidate | None) -> list[list[Trial]]:
    """The candidate's trials on each target, and then all of them."""
    trials = candidate.trials if candidate else []
    by_target: dict[str, list[Trial]] = {target: [] for target in study.targets}
    for trial in trials:
        by_target[trial.target].append(trial)
    return [*by_target.values(), trials]


def _marks(results: StudyResults, candidate: Candidate | None) -> list[str]:
    columns = _by_column(results.study, candidate)
    return [fault_mark(list(map(results.fault, trials))) for trials in columns]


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
    return (
        word if len(lacking) == len(trials) else f"{word} ({len(lacking)} of {len(trials)} seeds)"
    )


def _cell(
    own: list[float], baseline: list[float], source_only: list[float], reason: str, fault: str
) -> Cell:
    """Each list has a value for every seed, or is empty."""
    if not own:
        return Cell(why_missing=reason)
    gain, margin = paired_gain(own, baseline) if baseline else (None, None)
    # They are compared as printed, so that no figure is marked as below an equal one.
    is_below = bool(source_only) and round(fmean(own), 1) < round(fmean(source_only), 1)
    cell = Cell.over_seeds(own)
    return replace(cell, gain=gain, margin=margin, is_negative_transfer=is_below, fault=fault)


def published() -> dict[str | None, Any]:
    """The papers' figures, by benchmark."""
    return yaml.load((files("msda_dist.reports") / "published.yaml").read_bytes(), yaml.BaseLoader)


def _published_rows(study: Study, found: dict[str, Any]) -> Iterator[TableRow]:
    """Each paper's rows for the study's methods, beside that paper's own source-only row."""
    if not found:
        return
    methods = {row.method for row in study.rows}
    has_every_target = {*study.targets, "mean"} == set(found["columns"])
    for paper, rows in found["papers"].items():
        for method, texts in rows.items() if methods & rows.keys() else ():
            if method in methods or method.startswith(_SOURCE_ONLY):
                numbers = (map(float, text.split("±")) for text in texts)
                cells = dict(zip(found["columns"], (Cell(*n) for n in numbers), strict=True))  # type: ignore[arg-type]
                columns = [*study.targets, "mean" if has_every_target else ""]
                label = f"{method} (published in {paper})"
                yield TableRow(label, [cells.get(name, Cell()) for name in columns], paper=paper)
