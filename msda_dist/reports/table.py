"""A study's table: rows by targets, with the spread over seeds and the paired gain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from statistics import fmean, stdev

import yaml
from scipy.stats import t as student

from msda_dist.errors import InputError, unknown
from msda_dist.studies.folder import Candidate, Row
from msda_dist.studies.results import StudyResults

CONFIDENCE = 0.95
_SOURCE_ONLY = "source_only"

BySeed = list[float | None]


@dataclass(frozen=True)
class Cell:
    mean: float | None = None
    deviation: float | None = None
    gain: float | None = None
    margin: float | None = None
    """Half the width of the gain's confidence interval."""
    is_negative_transfer: bool = False
    hole: str = ""
    """Why there is no mean."""


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[Cell]
    """One for each target, and then one for their mean."""
    chosen: str = ""
    candidates: int = 0
    paper: str | None = None
    """Set on a published line."""


@dataclass(frozen=True)
class Table:
    measure: str
    """`accuracy`, in percent; or without target labels, the selection score's name."""
    targets: list[str]
    seeds: list[int]
    rule: str
    rule_in_words: str
    baseline: str | None
    lines: list[Line]


def study_table(results: StudyResults, baseline: str | None = None) -> Table:
    study = results.study
    rows, baseline = {row.label: row for row in study.rows}, baseline or study.baseline
    if baseline is not None and baseline not in rows:
        raise InputError("--baseline: " + unknown("row", baseline, rows))
    values = {label: _values(results, results.winner(row)) for label, row in rows.items()}
    nothing = _values(results, None)
    lines = []
    for label, row in rows.items():
        # The oracle is scored on other images, and a score's difference is no gain in accuracy.
        is_paired = study.labelled and not row.trains_on_target_labels
        base = values[baseline] if baseline and label != baseline and is_paired else nothing
        floor = values.get(_SOURCE_ONLY, nothing) if is_paired else nothing
        holes = _holes(results, row)
        cells = [_cell(*each) for each in zip(values[label], base, floor, holes, strict=True)]
        label += " (trained on target labels)" if row.trains_on_target_labels else ""
        lines.append(Line(label, cells, str(results.winner(row) or ""), len(row.candidates)))
    return Table(
        "accuracy" if study.labelled else study.select,
        study.targets,
        study.seeds,
        study.select,
        results.rule_in_words,
        baseline if study.labelled else None,
        [*lines, *_published(results)],
    )


def paired_gain(own: Sequence[float], other: Sequence[float]) -> tuple[float, float | None]:
    """The mean difference over seeds, and the margin of its Student interval."""
    differences = [a - b for a, b in zip(own, other, strict=True)]
    if (count := len(differences)) == 1:
        return differences[0], None
    quantile = float(student.ppf((1 + CONFIDENCE) / 2, count - 1))
    return fmean(differences), quantile * stdev(differences) / math.sqrt(count)


def _values(results: StudyResults, candidate: Candidate | None) -> list[BySeed]:
    """For each column. A seed has a mean only if it has every target."""
    study = results.study
    rule, scale = ("oracle", 100) if study.labelled else (study.select, 1)
    found = {
        (trial.target, trial.seed): scale * value
        for trial in (candidate.trials if candidate else ())
        if (value := results.value(trial, rule)) is not None
    }
    columns = [[found.get((target, seed)) for seed in study.seeds] for target in study.targets]
    wholes = map(_whole, zip(*columns, strict=True))
    return [*columns, [fmean(each) if each else None for each in wholes]]


def _holes(results: StudyResults, row: Row) -> list[str]:
    study = results.study
    if (winner := results.winner(row)) is None:
        return ["missing"] * (len(study.targets) + 1)
    statuses = [
        [results.status(winner, trial) for trial in winner.trials if trial.target == target]
        for target in study.targets
    ]
    return [*map(_hole, statuses), "missing"]


def _hole(statuses: Sequence[str]) -> str:
    word, finished = "failed" if "failed" in statuses else "missing", statuses.count("finished")
    if finished == len(statuses):
        return "no score"
    return f"{word} ({len(statuses) - finished} of {len(statuses)} seeds)" if finished else word


def _cell(own: BySeed, base: BySeed, floor: BySeed, hole: str) -> Cell:
    if not (values := _whole(own)):
        return Cell(hole=hole)
    gain, margin = paired_gain(values, other) if (other := _whole(base)) else (None, None)
    # As printed, so that no figure is marked as below an equal one.
    is_below = bool(least := _whole(floor)) and round(fmean(values), 1) < round(fmean(least), 1)
    return Cell(fmean(values), stdev(values) if len(values) > 1 else None, gain, margin, is_below)


def _whole(values: Sequence[float | None]) -> list[float]:
    present = [value for value in values if value is not None]
    return present if len(present) == len(values) else []


def _published(results: StudyResults) -> Iterator[Line]:
    """Each paper's rows for the study's methods, beside that paper's own source-only row."""
    study = results.study
    content = (files("msda_dist.reports") / "published.yaml").read_bytes()
    if not study.labelled or not (
        found := yaml.load(content, yaml.BaseLoader).get(study.benchmark)
    ):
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
                yield Line(label, [cells.get(name, Cell()) for name in columns], paper=paper)
