"""A study's table as text: in cells for a page, and as Markdown, LaTeX and CSV."""

import csv
import io
import re
import unicodedata

from msda_dist.methods import registry
from msda_dist.reports.cells import (
    NEGATIVE,
    Cell,
    Rename,
    TableRow,
    TextTable,
    signed,
    tabulate,
    tabulate_differences,
)
from msda_dist.reports.published import Comparison
from msda_dist.reports.study_table import CONFIDENCE, StudyTable
from msda_dist.storage.spreadsheets import as_text

_COLUMNS = (
    *("method", "target", "measure", "mean", "std", "seeds"),
    *("baseline", "gain", "gain_low", "gain_high", "negative_transfer"),
    *("missing", "settings", "candidates", "selection", "published_in", "differs_in"),
    *("fault", "cannot_win"),
    *("difference_from_cmss", "difference_from_cmsda", "departures", "not_comparable"),
)
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "±": r"$\pm$",
    "−": "$-$",
    "ß": r"\ss{}",
    "β": r"$\beta$",
    "³": "$^3$",
    NEGATIVE: r"$\downarrow$",
    **{character: "\\" + character for character in "&%$#_{}"},
    # Unbraced, these characters would join the command before them, or form ligatures.
    **{character: "{" + character + "}" for character in "[]*-`'"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_LATEX_START = r"""% This file compiles alone, and also works under \input, best with booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\msdaend{}\else
  \documentclass{article}\pagestyle{empty}\hoffset=-3cm\textwidth=18cm
  \IfFileExists{booktabs.sty}{\usepackage{booktabs}}{}
  \def\msdaend{\end{document}}\begin{document}\fi
\providecommand\toprule{\hline}\providecommand\midrule{\hline}\providecommand\bottomrule{\hline}
% pdfLaTeX shows a letter that it lacks by its code. XeLaTeX and LuaLaTeX show the letter.
\providecommand\msdaletter[2]{\ifdefined\Umathcode#1\else{[}U+#2]\fi}
"""


def text_tables(table: StudyTable, rename: Rename = str) -> list[TextTable]:
    """The results, and then any gains, choices, faults, differences and comparison with papers."""
    measured = [row for row in table.rows if not row.paper]
    places = 1 if table.measure == "accuracy" else 3
    figures = tabulate("method", table.targets, table.rows, lambda cell: cell.text(places), rename)
    tables = [TextTable(_caption(table, rename), figures, "results")]
    if gaining := [row for row in measured if any(cell.gain is not None for cell in row.cells)]:
        caption = f"Gain over {rename(str(table.baseline))} in points, paired by seed, " + (
            f"with its {CONFIDENCE:.0%} confidence interval."
            if len(table.seeds) > 1
            else "with no interval: that takes two seeds or more."
        )
        gains = tabulate("method", table.targets, gaining, _gain, rename)
        tables.append(TextTable(caption + _oracle_mark(table), gains, "gains"))
    if table.rule:
        body = [[rename(row.label), row.chosen, str(row.candidates)] for row in measured]
        caption = "The settings that were chosen." + _oracle_mark(table)
        tables.append(TextTable(caption, [["method", "settings", "candidates"], *body], "chosen"))
    if left_out := [[rename(row.label), *pair] for row in measured for pair in row.left_out]:
        caption = "The candidates that cannot win, whatever their scores."
        tables.append(TextTable(caption, [["method", "settings", "why"], *left_out], "faults"))
    if table.differences:
        caption = "The settings in which the rows differ, beside their methods."
        rows = tabulate_differences(table.differences, rename)
        tables.append(TextTable(caption, rows, "differences"))
    return [*tables, *table.comparison.tables(rename)]


def as_markdown(table: StudyTable) -> str:
    def escaped(text: str) -> str:
        # An underscore inside a word is safe, and reads better left alone.
        special = r"[\\`*|<>&~$#!\[\]]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)"
        return re.sub(special, r"\\\g<0>", " ".join(text.split()))

    parts = []
    for caption, rows, _ in text_tables(table):
        cells = [list(map(escaped, row)) for row in rows]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        padded = (map(str.ljust, row, widths) for row in cells)
        parts += [escaped(caption), "\n".join(f"| {' | '.join(row)} |" for row in padded)]
    return "\n\n".join(parts) + "\n"


def as_latex(table: StudyTable) -> str:
    lines, study = [_LATEX_START], re.sub("[^A-Za-z0-9]+", "-", table.name).strip("-") or "study"
    for caption, rows, name in text_tables(table, _display_name):
        cells = [list(map(_latex, row)) for row in rows]
        if name == "results" and (best := _best_cells(table, len(rows[0]) - 1)):
            caption += " The best measured figure of each column is bold."
            for row, column in best:
                cells[row + 1][column + 1] = rf"\textbf{{{cells[row + 1][column + 1]}}}"
        header, *body = (" & ".join(row) + r" \\" for row in cells)
        columns = "l" + "r" * (len(rows[0]) - 1)
        if name in ("differences", "faults"):
            columns = r"lp{0.2\linewidth}p{0.45\linewidth}"
        elif name.startswith("departures"):
            columns = r"lp{0.18\linewidth}p{0.18\linewidth}p{0.2\linewidth}"
        lines += [r"\begin{table}[htp]\centering\small"]
        lines += [rf"\caption{{{_latex(caption)}}}\label{{tab:{study}-{name}}}\smallskip"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join([*lines, r"\msdaend", ""])


def _display_name(label: str) -> str:
    """Replace the built-in method's name at the start of a label by the one that papers print."""
    names = {name: method.display_name for name, method in registry().items()}
    names["source_only_reprinted"] = f"{names['source_only']}, reprinted"
    return re.sub(r"^\w+(?=$|: | \()", lambda found: names.get(found[0], found[0]), label)


def _best_cells(table: StudyTable, columns: int) -> list[tuple[int, int]]:
    """The rows and columns of the highest accuracies as printed, where there is a contest."""
    best = []
    for column in range(columns if table.measure == "accuracy" else 0):
        cells = {n: row.cells[column] for n, row in enumerate(table.rows) if row.competes}
        means = {n: cell.mean for n, cell in cells.items() if not cell.fault}
        printed = {n: round(mean, 1) for n, mean in means.items() if mean is not None}
        if len(printed) > 1:
            best += [(n, column) for n, mean in printed.items() if mean == max(printed.values())]
    return best


def as_csv(table: StudyTable) -> str:
    """A row for each cell. The mean over targets has an empty `target`."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    for row in table.rows:
        for column, target in enumerate([*table.targets, ""]):
            cell = row.cells[column]
            fields: dict[str, object] = {"method": row.label, "target": target}
            fields |= {"measure": table.measure, "published_in": row.paper}
            fields |= {"mean": cell.mean, "std": cell.deviation}
            if not row.paper:
                fields |= _measured_fields(table, row, cell)
                fields |= _comparison_fields(table.comparison, row.label, column)
            writer.writerow({name: _csv(value) for name, value in fields.items()})
    return text.getvalue()


def _measured_fields(table: StudyTable, row: TableRow, cell: Cell) -> dict[str, object]:
    differs_in = [
        f"{key}={value}"
        for key, by_value in table.differences.items()
        for value, labels in by_value.items()
        if row.label in labels
    ]
    fields: dict[str, object] = {
        "seeds": len(table.seeds),
        "negative_transfer": cell.is_negative_transfer,
        "missing": cell.why_missing,
        "settings": row.chosen,
        "candidates": row.candidates,
        "selection": table.rule if row.candidates > 1 else None,
        "differs_in": ", ".join(differs_in),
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


def _caption(table: StudyTable, rename: Rename) -> str:
    seeds = ", ".join(map(str, table.seeds))
    text = "Target accuracy in percent"
    if table.measure != "accuracy":
        text = f"A target has no labels, so these are values of {table.measure} and not accuracies"
    many = len(table.seeds) > 1
    text += f": mean ± standard deviation over seeds {seeds}." if many else f", with seed {seeds}."
    if any(cell.is_negative_transfer for row in table.rows for cell in row.cells):
        text += f" {NEGATIVE} marks negative transfer: below {rename('source_only')}."
    if table.comparison.note:
        text += f" {table.comparison.note}"
    if table.differences:
        text += f" Rows differ in {', '.join(table.differences)}."
    return f"{text} {table.rule_in_words}" if table.rule else text


def _oracle_mark(table: StudyTable) -> str:
    return " ORACLE selection." if table.rule == "oracle" else ""


def _gain(cell: Cell) -> str:
    if cell.gain is None:
        return "missing"
    text = signed(cell.gain)
    if cell.margin is not None:
        text += f" ({cell.gain - cell.margin:+.1f} to {cell.gain + cell.margin:+.1f})"
    return text.replace("-", "−")


def _latex(text: str) -> str:
    def letter(character: str) -> str:
        base, *accents = list(unicodedata.normalize("NFD", character))
        if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
            return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
        if character.isascii() and character.isprintable():
            return character
        shown = character if character.isprintable() else ""
        return rf"\msdaletter{{{shown}}}{{{ord(character):04X}}}"

    characters = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(_LATEX.get(character) or letter(character) for character in characters)


def _csv(value: object) -> object:
    if isinstance(value, str):
        return as_text(value)
    return round(value, 4) if isinstance(value, float) else value
