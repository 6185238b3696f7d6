"""Tables as Markdown, LaTeX and CSV, and as files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from msda_dist.reports.cells import Cell, TableRow, TextTable
from msda_dist.reports.latex import display_name, latex_file
from msda_dist.reports.published import Comparison
from msda_dist.reports.results_table import ResultsTable
from msda_dist.reports.text_tables import TESTS, text_tables
from msda_dist.storage import ownership
from msda_dist.storage.links import make_subfolder
from msda_dist.storage.spreadsheets import as_text
from msda_dist.studies.folder import TABLES

_COLUMNS = (
    *("method", "target", "measure", "mean", "std", "seeds"),
    *("baseline", "gain", "gain_low", "gain_high", "negative_transfer"),
    *("missing", "settings", "candidates", "selection", "published_in", "differs_in"),
    *("fault", "cannot_win"),
    *("difference_from_cmss", "difference_from_cmsda", "departures", "not_comparable"),
    *("best", "row_name", "column_name"),
)
_MAX_PAIRS_IN_SUMMARY = 15
_NUMBER = re.compile(r"[-+−]?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]{2})?")


def write_tables(
    folder: Path, table: ResultsTable, more: Sequence[TextTable] = (), in_study: bool = False
) -> None:
    """Write `table.*` with the summary, and every table alone in `tables/`, `more` too."""
    # The first release kept no checksums of a study's summary.
    was_ours = ownership.always if in_study else ownership.never
    files = {
        folder / "table.md": (as_markdown(table), was_ours),
        folder / "table.tex": (as_latex(table), was_ours),
        folder / "table.csv": (as_csv(table), was_ours),
    }
    separate = make_subfolder(folder, TABLES)
    files |= {separate / name: (text, ownership.never) for name, text in _each_alone(table, more)}
    for path, (_, rule) in files.items():
        ownership.check_replaceable(path, rule)
    for path in set(separate.iterdir()) - files.keys():
        ownership.remove(path)  # A paper must not go on reading a table that no longer holds.
    for path, (text, rule) in files.items():
        ownership.write(path, text.encode(errors="backslashreplace"), rule)


def summary(tables: Iterable[TextTable]) -> list[TextTable]:
    """Leave out the tests if there are many. Their number grows with the square of the rows'."""
    return [t for t in tables if t.name != TESTS or len(t.rows[1:]) <= _MAX_PAIRS_IN_SUMMARY]


def as_markdown(table: ResultsTable) -> str:
    return "\n".join(map(_markdown, summary(text_tables(table))))


def as_latex(table: ResultsTable) -> str:
    return latex_file(summary(text_tables(table, display_name)), table.source.name)


def as_csv(table: ResultsTable) -> str:
    """A row for each cell. The mean over targets has an empty `target`."""
    records = []
    for row in table.rows:
        for column, target in enumerate([*table.targets, ""]):
            cell = row.cells[column]
            fields: dict[str, object] = {"method": row.label, "target": target}
            fields["row_name"] = table.row_names.get(row.label, row.label)
            fields["column_name"] = table.column_names[min(column, len(table.column_names) - 1)]
            fields |= {"measure": table.source.measure, "published_in": row.paper}
            fields |= {"mean": cell.mean, "std": cell.deviation}
            if not row.paper:
                fields |= _measured_fields(table, row, cell)
                fields |= _comparison_fields(table.comparison, row.label, column)
            values = map(fields.get, _COLUMNS)
            records.append([round(v, 4) if isinstance(v, float) else v for v in values])
    return _csv([_COLUMNS, *records])


def with_bold(table: TextTable, cells: list[list[str]]) -> list[list[str]]:
    """Put Markdown's asterisks around those of `cells` that are bold in the table."""
    return [
        [f"**{cell}**" if (row, column) in table.bold else cell for column, cell in enumerate(line)]
        for row, line in enumerate(cells)
    ]


def _each_alone(table: ResultsTable, more: Sequence[TextTable]) -> Iterator[tuple[str, str]]:
    for each in (*text_tables(table), *more):
        yield f"{each.name}.md", _markdown(each)
        records = _test_records(table) if each.name == TESTS else _with_numbers(each)
        yield f"{each.name}.csv", _csv(records)
    for each in (*text_tables(table, display_name), *more):
        yield f"{each.name}.tex", latex_file([each], table.source.name)


def _markdown(table: TextTable) -> str:
    def escaped(text: str) -> str:
        # An underscore inside a word is safe, and reads better left alone.
        special = r"[\\`*|>&~$#!\[\]]|<(?! )|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)"
        return re.sub(special, r"\\\g<0>", " ".join(text.split()))

    cells = with_bold(table, [list(map(escaped, row)) for row in table.rows])
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)
    return f"{escaped(table.caption)}\n\n{''.join(lines)}"


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([as_text(v) if isinstance(v, str) else v for v in r] for r in rows)
    return text.getvalue()


def _with_numbers(table: TextTable) -> Iterator[Sequence[str | Decimal]]:
    def value(column: int, cell: str) -> str | Decimal:
        is_number = column in table.number_columns and _NUMBER.fullmatch(cell)
        return Decimal(cell.replace("−", "-")) if is_number else cell

    yield table.rows[0]
    for row in table.rows[1:]:
        yield [value(column, cell) for column, cell in enumerate(row)]


def _test_records(table: ResultsTable) -> Iterator[Sequence[object]]:
    yield "target", "method", "against", "seeds", "difference", "p_value", "p_holm", "significant"
    shown = [*table.targets, ""][: len(table.column_names)]
    for target, tests in zip(shown, table.tests, strict=False):
        for pair, t in tests.items():
            yield target, *pair, t.seeds, round(t.mean, 4), t.p_value, t.p_holm, t.is_significant


def _measured_fields(table: ResultsTable, row: TableRow, cell: Cell) -> dict[str, object]:
    differs_in = [
        f"{key}={value}"
        for key, by_value in table.differences.items()
        for value, labels in by_value.items()
        if row.label in labels
    ]
    fields: dict[str, object] = {
        "seeds": len(cell.by_seed) or len(table.source.seeds),
        "negative_transfer": cell.is_negative_transfer,
        "missing": cell.why_missing,
        "settings": row.chosen,
        "candidates": row.candidates,
        "selection": table.source.rule if row.candidates > 1 else None,
        "differs_in": ", ".join(differs_in),
        "best": cell.is_best,
        "fault": cell.fault,
        "cannot_win": " ".join(f"{settings}: {why}".lstrip(": ") for settings, why in row.left_out),
    }
    if cell.gain is not None:
        fields |= {"baseline": table.baseline, "gain": cell.gain}
        if cell.margin is not None:
            fields |= {"gain_low": cell.gain - cell.margin, "gain_high": cell.gain + cell.margin}
    return fields


def _comparison_fields(comparison: Comparison, label: str, column: int) -> dict[str, object]:
    fields: dict[str, object] = {"not_comparable": comparison.not_comparable.get(label)}
    departures = []
    for paper, compared in comparison.by_paper.items():
        if label in compared.differences:
            fields[f"difference_from_{paper}"] = compared.differences[label][column].gain
        for setting, in_paper, ours in compared.departures.get(label, ()):
            departures.append(f"{setting}: {ours} ({paper.upper()}: {in_paper})")
    return fields | {"departures": "; ".join(departures)}
