"""The main table, of a study or of any runs: its rows as the user lays them out, with marks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msda_dist.config.comparing import Differences, differing_settings
from msda_dist.errors import InputError, unknown
from msda_dist.reports import significance
from msda_dist.reports.cells import MEAN, TableRow
from msda_dist.reports.published import Comparison, compare_with_papers

SOURCE_ONLY = "source_only"


@dataclass(frozen=True)
class Layout:
    """What a command asks of a table. `rows` and `columns` have `KEY=NAME`, or a bare `KEY`."""

    baseline: str | None = None
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    only_named_rows: bool = False


@dataclass(frozen=True)
class TableSource:
    """What was measured, and what a study file says of its table."""

    name: str
    targets: list[str]
    seeds: list[int]
    rows: dict[str, TableRow]
    """By the key under which a user names each."""
    baseline: str | None = None
    measure: str = "accuracy"
    """`accuracy`, in percent, or the selection score's name if a target has no labels."""
    rule: str | None = None
    """The score that chose among a row's candidates, or None if no row had several."""
    rule_in_words: str = ""
    row_names: Mapping[str, str] = field(default_factory=dict)
    column_names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ResultsTable:
    source: TableSource
    keys: list[str]
    """The keys of the measured rows that are shown, in order."""
    rows: list[TableRow]
    """The measured rows, and then any published ones."""
    targets: list[str]
    row_names: dict[str, str]
    """The user's names, by the rows' labels."""
    column_names: list[str]
    """For each target, and then for their mean if there are several."""
    baseline: str | None
    tests: list[significance.Tests]
    """For each target, and then for their mean."""
    differences: Differences
    comparison: Comparison


def results_table(source: TableSource, layout: Layout) -> ResultsTable:
    row_keys = {run.folder.path.name: key for key, row in source.rows.items() for run in row.runs}
    row_keys |= {key: key for key in source.rows}
    row_names = _names("row", source.row_names, layout.rows, row_keys)
    column_keys = {key: key for key in (*source.targets, MEAN)}
    column_names = _names("column", source.column_names, layout.columns, column_keys)
    if layout.only_named_rows and not row_names:
        raise InputError("--only keeps the rows that are named. Name some with --row.")
    keys = list(row_names) if layout.only_named_rows else _in_order(source.rows, row_names)
    targets = _in_order(source.targets, column_names)
    baseline = row_keys.get(layout.baseline or source.baseline or "")
    if layout.baseline and baseline not in keys:
        raise InputError("--baseline: " + unknown("row", layout.baseline, keys))

    places = {target: place for place, target in enumerate(source.targets)}
    order = [*(places[target] for target in targets), len(targets)]
    rows = [
        replace(r, cells=[r.cells[n] for n in order]) for r in map(source.rows.__getitem__, keys)
    ]
    has_accuracies = source.measure == "accuracy"
    baseline = source.rows[baseline].label if baseline in keys and has_accuracies else None
    tests = [_mark_column(rows, n, baseline) if has_accuracies else {} for n in range(len(order))]
    comparison = compare_with_papers(rows if has_accuracies else [], targets)
    columns = [*targets, MEAN] if len(targets) > 1 else targets
    named = ((source.rows[key], name) for key, name in row_names.items() if name)
    return ResultsTable(
        source=source,
        keys=keys,
        rows=[*rows, *comparison.published],
        targets=targets,
        row_names={row.label: name + row.note for row, name in named},
        column_names=[column_names.get(column) or column for column in columns],
        baseline=baseline,
        tests=tests,
        differences=differing_settings({r.label: [run.settings for run in r.runs] for r in rows}),
        comparison=comparison,
    )


def _names(
    what: str, stored: Mapping[str, str], words: Sequence[str], keys: Mapping[str, str]
) -> dict[str, str]:
    """The names by key, those from `words` first. `keys` has the key for all that a user may type.

    A name is empty if the user gave only the key.
    """
    names = {}
    for word in words:
        # Both a key and a name may have `=` in them.
        matches = [key for key in keys if f"{word}=".startswith(f"{key}=")]
        if not matches:
            choices = dict.fromkeys(keys.values())
            raise InputError(f"--{what}: " + unknown(what, word.rsplit("=", 1)[0], choices))
        typed = max(matches, key=len)
        names[keys[typed]] = word[len(typed) + 1 :].strip() or stored.get(keys[typed], "")
    names |= {key: name for key, name in stored.items() if key in keys and key not in names}
    shown = Counter(names.get(key) or key for key in set(keys.values()))
    if repeated := [name for name in names.values() if shown[name] > 1]:
        raise InputError(f"Two {what}s would be called '{repeated[0]}'. Give one another name.")
    return names


def _in_order(keys: Iterable[str], named: Mapping[str, str]) -> list[str]:
    """Put the named keys in the order of their naming. The others keep their places."""
    keys = list(keys)
    reordered = (key for key in named if key in keys)
    return [next(reordered) if key in named else key for key in keys]


def _mark_column(rows: list[TableRow], column: int, baseline: str | None) -> significance.Tests:
    """Give the column's cells their gains and marks, and return the tests behind the marks."""
    cells = {row.label: row.cells[column] for row in rows if row.competes}
    base = next((row.cells[column] for row in rows if row.label == baseline), None)
    tests = significance.pairwise_tests(cells)
    best, worse = significance.best_rows(cells, tests), significance.significantly_worse(tests)
    for row in (row for row in rows if row.competes):
        cell = cells[row.label]
        if base and row.label != baseline and (gain := significance.paired_difference(cell, base)):
            cell = replace(cell, gain=gain.mean, margin=gain.margin)
        is_below = (row.label, SOURCE_ONLY) in worse
        row.cells[column] = replace(cell, is_best=row.label in best, is_negative_transfer=is_below)
    return tests
