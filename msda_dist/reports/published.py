"""Comparing a table's rows with the figures that the CMSS and the CMSDA paper print."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

import yaml
from pydantic import BaseModel

from msda_dist.config.papers import papers
from msda_dist.data.sources.descriptions import Benchmark
from msda_dist.reports import departures
from msda_dist.reports.cells import Cell, Rename, TableRow, TextTable, signed, tabulate
from msda_dist.reports.departures import Departure

_SOURCE_ONLY = "source_only"


class Published(BaseModel):
    """One benchmark's entry in `published.yaml`."""

    backbone: str
    image_size: int
    states_seeds: bool = True
    note: str = ""
    columns: list[str]
    papers: dict[str, dict[str, list[str]]]
    """The printed cells, by paper and then by method."""

    def cells(self, paper: str, method: str, targets: list[str]) -> list[Cell]:
        """The mean is left empty unless `targets` are all of the benchmark's."""
        cells = {}
        for column, text in zip(self.columns, self.papers[paper][method], strict=True):
            mean, _, deviation = text.partition("±")
            cells[column] = Cell(float(mean), float(deviation) if deviation else None)
        mean_cell = cells.pop("mean")
        on_targets = [cells.get(target, Cell()) for target in targets]
        return [*on_targets, mean_cell if set(targets) == cells.keys() else Cell()]


@cache
def published() -> dict[str, Published]:
    content = (files("msda_dist.reports") / "published.yaml").read_bytes()
    return {name: Published(**entry) for name, entry in yaml.load(content, yaml.BaseLoader).items()}


@dataclass
class PaperComparison:
    """The measured rows against one paper. The dictionaries of rows are keyed by label."""

    differences: dict[str, list[Cell]] = field(default_factory=dict)
    """Each cell has the paper's figure as its `mean`, and ours minus that as its `gain`."""
    departures: dict[str, list[Departure]] = field(default_factory=dict)
    unstated: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The settings that the paper leaves open, each with the values that the runs had."""


@dataclass
class Comparison:
    """Empty unless the rows are of a benchmark for which a paper prints figures."""

    note: str = ""
    """Says that the published rows are the papers' figures, or else why they are left out."""
    published: list[TableRow] = field(default_factory=list)
    by_paper: dict[str, PaperComparison] = field(default_factory=dict)
    not_comparable: dict[str, str] = field(default_factory=dict)
    """By label, why a row is not of the papers' size."""

    def tables(self, columns: list[str], rename: Rename) -> Iterator[TextTable]:
        for paper, compared in self.by_paper.items():
            name = paper.upper()
            if rows := [TableRow(*pair) for pair in compared.differences.items()]:
                caption = f"Difference from the {name} paper's figure for the method, in points."
                text = tabulate(columns, rows, _difference_text, rename)
                yield TextTable(caption, text, f"against-{paper}")
            caption = f"Departures from the {name} paper are in the table. "
            caption += _unstated_text(compared.unstated)
            text = _departure_rows(compared.departures, rename)
            yield TextTable(caption, text, f"departures-{paper}", number_columns=[1, 2])


def compare_with_papers(rows: Sequence[TableRow], targets: list[str]) -> Comparison:
    comparison, rows = Comparison(), [row for row in rows if row.runs]
    found = [departures.benchmark_of(run) for row in rows for run in row.runs]
    benchmark = next((b for b in found if b and b.name in published()), None)
    if benchmark is None:
        return comparison
    if any(other is not benchmark for other in found):
        comparison.note = (
            f"Published figures are left out: only some runs are on {benchmark.title}."
        )
        return comparison

    printed = published()[benchmark.name]
    for row in rows:
        size = benchmark, printed.backbone, printed.image_size
        reasons = [why for run in row.runs for why in departures.why_not_comparable(run, *size)]
        if reasons:
            comparison.not_comparable[row.label] = ", and ".join(dict.fromkeys(reasons))
        for paper in _papers_for(row, printed):
            compared = comparison.by_paper.setdefault(paper, PaperComparison())
            _add_departures(compared, row, paper, benchmark)
            if not reasons and _method(row) in printed.papers.get(paper, ()):
                figures = printed.cells(paper, _method(row), targets)
                compared.differences[row.label] = list(map(_difference, row.cells, figures))

    if comparison.not_comparable:
        comparison.note = _why_left_out(comparison.not_comparable, len(rows))
        return comparison
    note = "Published rows are the papers' figures, under their own settings."
    comparison.note = f"{note} {printed.note}".strip()
    methods = set(map(_method, rows))
    for paper in comparison.by_paper:
        for method in printed.papers.get(paper, ()):
            if method in methods or method == paper or method.startswith(_SOURCE_ONLY):
                label = f"{method} (published in {paper.upper()})"
                cells = printed.cells(paper, method, targets)
                comparison.published.append(TableRow(label, cells, paper=paper.upper()))
    return comparison


def _method(row: TableRow) -> str:
    return row.runs[0].settings["method.name"]


def _papers_for(row: TableRow, printed: Published) -> list[str]:
    """The papers that print the row's method on this benchmark, or else all that have the latter.

    `run.as_in` chooses among them. The method's own paper always counts, for the method's options.
    """
    method, as_in = _method(row), row.runs[0].settings.get("run.as_in")
    found = [paper for paper, rows in printed.papers.items() if method in rows] or [*printed.papers]
    if as_in in found:
        found = [as_in]
    return [*found, method] if method in papers() and method not in found else found


def _add_departures(
    compared: PaperComparison, row: TableRow, paper: str, benchmark: Benchmark
) -> None:
    printed, found = published()[benchmark.name], list[Departure]()
    for run in row.runs:
        found += departures.stated_departures(run, paper, benchmark)
        found += departures.protocol_departures(run, benchmark)
        for key, value in departures.unstated_settings(run, paper, benchmark).items():
            compared.unstated[key].add(value)
    if row.is_chosen_by_accuracy:
        found.append(Departure("target labels", "none", "chose the settings"))
    seeds = set(Counter(run.settings["data.target"] for run in row.runs).values())
    if paper not in printed.papers or not printed.states_seeds:
        compared.unstated["seeds"].update(map(str, seeds))
    elif seeds != {papers()[paper]["seeds"]}:
        counts = " or ".join(map(str, sorted(seeds)))
        found.append(Departure("seeds", str(papers()[paper]["seeds"]), counts))
    compared.departures[row.label] = list(dict.fromkeys(found))


def _difference(measured: Cell, printed: Cell) -> Cell:
    if measured.mean is None or printed.mean is None:
        return Cell()
    # The figures are subtracted as a table shows them, so that a reader gets the same difference.
    gain = round(measured.mean, 1) - round(printed.mean, 1)
    return Cell(printed.mean, gain=gain, fault=measured.fault)


def _difference_text(cell: Cell) -> str:
    return "" if cell.gain is None else f"{signed(cell.gain)} from {cell.text()}"


def _why_left_out(reasons: dict[str, str], row_count: int) -> str:
    labels = defaultdict(list)
    for label, reason in reasons.items():
        labels[reason].append(label)
    clauses = []
    for reason, group in labels.items():
        subject = "every row" if len(group) == row_count > 1 else ", ".join(group)
        clauses.append(f"{subject} ran with {reason}")
    return f"Published rows are left out, as the size is not comparable: {'; '.join(clauses)}."


def _unstated_text(unstated: dict[str, set[str]]) -> str:
    """A key is followed by its value if all runs had the same one."""
    keys = [f"{key}={min(values)}" if len(values) == 1 else key for key, values in unstated.items()]
    listed = ", ".join([*keys, "and the other keys of augment and optim"])
    return f"The paper does not state these settings, so they may differ too: {listed}."


def _departure_rows(by_label: dict[str, list[Departure]], rename: Rename) -> list[list[str]]:
    labels = defaultdict(list)
    for label, found in by_label.items():
        for departure in found:
            labels[departure].append(rename(label))
    body = [[*departure, ", ".join(group)] for departure, group in labels.items()]
    return [["setting", "the paper's", "ours", "rows"], *(body or [["none", "", "", ""]])]
