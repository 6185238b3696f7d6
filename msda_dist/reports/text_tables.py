"""The tables that a `ResultsTable` gives, as cells of text with captions."""

from collections.abc import Iterator

from msda_dist.reports.cells import NEGATIVE, Cell, Rename, TableRow, TextTable, signed, tabulate
from msda_dist.reports.results_table import SOURCE_ONLY, ResultsTable
from msda_dist.reports.significance import LEVEL, Difference

TESTS = "tests"


def text_tables(table: ResultsTable, default_name: Rename = str) -> list[TextTable]:
    """The results, and then any gains, tests, choices, faults, differences and papers' figures.

    `default_name` is for the rows that the user has not named.
    """

    def rename(label: str) -> str:
        return table.row_names.get(label) or default_name(label)

    measured = [row for row in table.rows if not row.paper]
    return [
        _results(table, rename),
        *_gains(table, measured, rename),
        *_tests(table, rename),
        *_settings(table, measured, rename),
        *table.comparison.tables(table.column_names, rename),
    ]


def _results(table: ResultsTable, rename: Rename) -> TextTable:
    places = 1 if table.source.measure == "accuracy" else 3
    rows = tabulate(table.column_names, table.rows, lambda cell: cell.text(places), rename)
    bold = frozenset(
        (number, column)
        for number, row in enumerate(table.rows, 1)
        for column, cell in enumerate(row.cells[: len(table.column_names)], 1)
        if cell.is_best
    )
    caption = " ".join(filter(None, _caption(table, rename)))
    return TextTable(caption, rows, "results", bold, range(1, len(rows[0])))


def _caption(table: ResultsTable, rename: Rename) -> Iterator[str]:
    source, cells = table.source, [cell for row in table.rows for cell in row.cells]
    what, seeds = "Target accuracy in percent", ", ".join(map(str, source.seeds))
    if source.measure != "accuracy":
        what = f"A target has no labels, so these are values of {source.measure} and not accuracies"
    if len(source.seeds) > 1:
        yield f"{what}: mean ± standard deviation over seeds {seeds}."
    else:
        yield f"{what}, with seed {seeds}."
    yield from _about_marks(table, cells, rename)
    if any(cell.is_best for cell in cells) and any(cell.fault for cell in cells):
        yield "A figure from a collapsed or diverged run is never bold."
    if any(cell.why_missing.endswith("seeds)") for cell in cells):
        yield "A cell that lacks a seed's result gives no mean of the other seeds."
    if len(table.keys) < len(source.rows):
        yield f"These are {len(table.keys):,} of {len(source.rows):,} rows that were run."
    yield table.comparison.note
    if table.differences:
        yield f"Rows differ in {', '.join(table.differences)}."
    if source.rule:
        yield source.rule_in_words


def _about_marks(table: ResultsTable, cells: list[Cell], rename: Rename) -> Iterator[str]:
    has_bold = any(cell.is_best for cell in cells)
    if not any(table.tests):
        if has_bold:
            yield "Bold is the highest measured figure."
            yield "Its lead is untested, since a significance test needs two shared seeds."
        return
    marks = ["Bold: no other row is significantly better."] if has_bold else []
    if any(cell.is_negative_transfer for cell in cells):
        marks += [f"{NEGATIVE}: negative transfer, significantly below {rename(SOURCE_ONLY)}."]
    if marks:
        yield from marks
        yield f"Significance is at {LEVEL:.0%}, by {_method_of_testing(table)}."
    for column, tests in enumerate(table.tests):
        count = sum(row.competes and row.cells[column].mean is not None for row in table.rows)
        if len(tests) < count * (count - 1) // 2:
            yield "Between rows that do not share two seeds, the higher mean counts as better."
            return


def _method_of_testing(table: ResultsTable) -> str:
    fewest, *_, most = sorted(2 * [len(tests) for tests in table.tests if tests])
    if most == 1:
        return "a two-sided t-test, paired by seed"
    count = f"the {most:,}" if fewest == most else f"up to {most:,}"
    return (
        f"two-sided t-tests, paired by seed, with Holm's correction for {count} pairs of a column"
    )


def _gains(table: ResultsTable, measured: list[TableRow], rename: Rename) -> Iterator[TextTable]:
    def text(cell: Cell) -> str:
        if cell.gain is None:
            return "missing"
        if cell.margin is None:
            return signed(cell.gain)
        low, high = signed(cell.gain - cell.margin), signed(cell.gain + cell.margin)
        return f"{signed(cell.gain)} ({low} to {high})"

    if gaining := [row for row in measured if any(cell.gain is not None for cell in row.cells)]:
        interval = "no interval: that takes two seeds or more"
        if any(cell.margin is not None for row in gaining for cell in row.cells):
            interval = f"its {1 - LEVEL:.0%} confidence interval, uncorrected for other comparisons"
        caption = f"Gain over {rename(str(table.baseline))} in points, paired by seed, with "
        caption += f"{interval}.{_oracle_mark(table)}"
        rows = tabulate(table.column_names, gaining, text, rename)
        yield TextTable(caption, rows, "gains", number_columns=range(1, len(rows[0])))


def _tests(table: ResultsTable, rename: Rename) -> Iterator[TextTable]:
    def text(test: Difference | None) -> str:
        if test is None or test.p_holm is None:
            return ""
        p_value = "< 0.001" if test.p_holm < 0.001 else f"= {test.p_holm:.3f}"
        return f"{signed(test.mean)} (p {p_value})"

    columns = table.tests[: len(table.column_names)]
    rows, bold = [["method", "against", *table.column_names]], set()
    for pair in dict.fromkeys(pair for tests in columns for pair in tests):
        found = [tests.get(pair) for tests in columns]
        bold |= {(len(rows), n) for n, test in enumerate(found, 2) if test and test.is_significant}
        rows.append([*map(rename, pair), *map(text, found)])
    if rows[1:]:
        caption = (
            f"Each row's difference from every other, in points. The p-values are from "
            f"{_method_of_testing(table)}. Bold is significant at {LEVEL:.0%}.{_oracle_mark(table)}"
        )
        yield TextTable(caption, rows, TESTS, frozenset(bold))


def _settings(table: ResultsTable, measured: list[TableRow], rename: Rename) -> Iterator[TextTable]:
    if table.source.rule:
        body = [[rename(row.label), row.chosen, str(row.candidates)] for row in measured]
        caption = "The settings that were chosen." + _oracle_mark(table)
        yield TextTable(caption, [["method", "settings", "candidates"], *body], "chosen")
    if body := [[rename(row.label), *pair] for row in measured for pair in row.left_out]:
        caption = "The candidates that cannot win, whatever their scores."
        yield TextTable(caption, [["method", "settings", "why"], *body], "faults")
    if body := [
        [key, value, ", ".join(map(rename, labels))]
        for key, by_value in table.differences.items()
        for value, labels in by_value.items()
    ]:
        caption = "The settings in which the rows differ, beside their methods."
        rows = [["setting", "value", "rows"], *body]
        yield TextTable(caption, rows, "differences", number_columns=[1])


def _oracle_mark(table: ResultsTable) -> str:
    return " ORACLE selection." if table.source.rule == "oracle" else ""
