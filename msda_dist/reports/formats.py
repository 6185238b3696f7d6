"""A study's table as text: in cells for a page, and as Markdown, LaTeX and CSV."""

import csv
import io
import re
import unicodedata
from typing import NamedTuple

from msda_dist.reports.study_table import CONFIDENCE, StudyTable
from msda_dist.reports.table import NEGATIVE, Cell, tabulate
from msda_dist.storage.spreadsheets import as_text

_COLUMNS = (
    *("method", "target", "measure", "mean", "std", "seeds"),
    *("baseline", "gain", "gain_low", "gain_high", "negative_transfer"),
    *("missing", "settings", "candidates", "selection", "published_in"),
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
    NEGATIVE: r"$\downarrow$",
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    # These would be read as part of the command before them, or join into ligatures.
    **{sign: "{" + sign + "}" for sign in "[]*-`'"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_LATEX_START = r"""% This file compiles alone, and also works under \input. It needs no package.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\msdaend{}\else
  \documentclass{article}\pagestyle{empty}\hoffset=-3cm\textwidth=18cm
  \def\msdaend{\end{document}}\begin{document}\fi
% pdfLaTeX shows a letter that it lacks by its code. XeLaTeX and LuaLaTeX show the letter.
\providecommand\msdaletter[2]{\ifdefined\Umathcode#1\else{[}U+#2]\fi}
"""


class TextTable(NamedTuple):
    caption: str
    rows: list[list[str]]
    """The first row is the header."""


def text_tables(table: StudyTable) -> list[TextTable]:
    """The results, the gains if there is a baseline, and the chosen settings if any."""
    own = [row for row in table.rows if not row.paper]
    places = 1 if table.measure == "accuracy" else 3
    figures = tabulate("method", table.targets, table.rows, lambda cell: cell.text(places))
    found = [TextTable(_caption(table), figures)]
    if gaining := [row for row in own if any(cell.gain is not None for cell in row.cells)]:
        caption = f"Gain over {table.baseline} in points, paired by seed, " + (
            f"with its {CONFIDENCE:.0%} confidence interval."
            if len(table.seeds) > 1
            else "with no interval: that takes two seeds or more."
        )
        found.append(
            TextTable(caption + _mark(table), tabulate("method", table.targets, gaining, _gain))
        )
    if any(row.chosen or row.candidates > 1 for row in own):
        body = [[row.label, row.chosen, str(row.candidates)] for row in own]
        caption = "The settings that were chosen." + _mark(table)
        found.append(TextTable(caption, [["method", "settings", "candidates"], *body]))
    return found


def as_markdown(table: StudyTable) -> str:
    def escaped(text: str) -> str:
        # An underscore inside a word is safe, and reads better left alone.
        signs = r"[\\`*|<>&~$#!\[\]]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)"
        return re.sub(signs, r"\\\g<0>", " ".join(text.split()))

    parts = []
    for caption, rows in text_tables(table):
        cells = [list(map(escaped, row)) for row in rows]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        padded = (map(str.ljust, row, widths) for row in cells)
        parts += [escaped(caption), "\n".join(f"| {' | '.join(row)} |" for row in padded)]
    return "\n\n".join(parts) + "\n"


def as_latex(table: StudyTable) -> str:
    lines = [_LATEX_START]
    for caption, rows in text_tables(table):
        header, *body = (" & ".join(map(_latex, row)) + r" \\" for row in rows)
        columns = "l" + "r" * (len(rows[0]) - 1)
        lines += [r"\begin{table}[htp]\centering\small"]
        lines += [rf"\caption{{{_latex(caption)}}}\smallskip", rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\hline", header, r"\hline", *body, r"\hline"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join([*lines, r"\msdaend", ""])


def as_csv(table: StudyTable) -> str:
    """A row for each cell. The mean over targets has an empty `target`."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for row in table.rows:
        for target, cell in zip([*table.targets, ""], row.cells, strict=True):
            gain, margin = cell.gain or 0, cell.margin
            interval = (None, None) if margin is None else (gain - margin, gain + margin)
            own = [
                cell.is_negative_transfer,
                cell.why_missing,
                row.chosen,
                row.candidates,
                table.rule,
            ]
            fields = [row.label, target, table.measure, cell.mean, cell.deviation]
            fields += [None if row.paper else len(table.seeds)]
            fields += [None if cell.gain is None else table.baseline, cell.gain, *interval]
            fields += [*([None] * len(own) if row.paper else own), row.paper]
            writer.writerow(map(_csv, fields))
    return text.getvalue()


def _caption(table: StudyTable) -> str:
    seeds = ", ".join(map(str, table.seeds))
    text = "Target accuracy in percent"
    if table.measure != "accuracy":
        text = f"A target has no labels, so these are values of {table.measure} and not accuracies"
    many = len(table.seeds) > 1
    text += f": mean ± standard deviation over seeds {seeds}." if many else f", with seed {seeds}."
    if any(cell.is_negative_transfer for row in table.rows for cell in row.cells):
        text += f" {NEGATIVE} marks negative transfer: below source_only."
    if any(row.paper for row in table.rows):
        text += " Published rows are the papers' figures, under their own settings."
    return f"{text} {table.rule_in_words}"


def _mark(table: StudyTable) -> str:
    return " ORACLE selection." if table.rule == "oracle" else ""


def _gain(cell: Cell) -> str:
    if cell.gain is None:
        return "missing"
    text = f"{cell.gain:+z.1f}"
    if cell.margin is not None:
        text += f" ({cell.gain - cell.margin:+.1f} to {cell.gain + cell.margin:+.1f})"
    return text.replace("-", "−")


def _latex(text: str) -> str:
    def letter(sign: str) -> str:
        base, *accents = list(unicodedata.normalize("NFD", sign))
        if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
            return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
        if sign.isascii() and sign.isprintable():
            return sign
        return rf"\msdaletter{{{sign if sign.isprintable() else ''}}}{{{ord(sign):04X}}}"

    signs = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(_LATEX.get(sign) or letter(sign) for sign in signs)


def _csv(value: object) -> object:
    if isinstance(value, str):
        return as_text(value)
    return round(value, 4) if isinstance(value, float) else value
