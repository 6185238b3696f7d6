"""Tables of text as a LaTeX file, which needs no package."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from msda_dist.methods import registry
from msda_dist.reports.cells import NEGATIVE, TextTable

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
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
    "×": r"$\times$",
    "·": r"$\cdot$",
    "→": r"$\rightarrow$",
    "†": r"\dag{}",
    "–": "--",
    **{c: rf"$\{name.title() if c.isupper() else name}$" for c, name in _GREEK.items()},
    **{character: f"$^{digit}$" for digit, character in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{character: f"$_{digit}$" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    NEGATIVE: r"$\downarrow$",
    **{character: "\\" + character for character in "&%$#_{}"},
    # Unbraced, these characters would join the command before them, or form ligatures.
    **{character: "{" + character + "}" for character in "[]*-`'"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_START = r"""% This file compiles alone or under \input, best with booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\msdaend{}\else
  \documentclass{article}\pagestyle{empty}\hoffset=-3cm\textwidth=18cm
  \IfFileExists{booktabs.sty}{\usepackage{booktabs}}{}
  \IfFileExists{graphicx.sty}{\usepackage{graphicx}}{}
  \def\msdaend{\end{document}}\begin{document}\fi
\providecommand\toprule{\hline}\providecommand\midrule{\hline}\providecommand\bottomrule{\hline}
% pdfLaTeX shows a letter that it lacks by its code. XeLaTeX and LuaLaTeX show the letter.
\providecommand\msdaletter[2]{\ifdefined\Umathcode#1\else{[}U+#2]\fi}
% With graphicx, a table that is wider than the text shrinks to fit.
\providecommand\msdafit[1]{\ifdefined\resizebox
  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}\else#1\fi}
"""
_ROWS_ON_A_PAGE = 40
_PROSE_COLUMNS = {
    "provenance": r"lp{0.5\linewidth}",
    "chosen": r"lp{0.5\linewidth}r",
    "differences": r"lp{0.2\linewidth}p{0.45\linewidth}",
    "faults": r"lp{0.3\linewidth}p{0.35\linewidth}",
    "departures": r"lp{0.18\linewidth}p{0.18\linewidth}p{0.2\linewidth}",
}


def latex_file(tables: Sequence[TextTable], title: str) -> str:
    """A table's label is `tab:TITLE-NAME`."""
    prefix = re.sub("[^A-Za-z0-9]+", "-", title).strip("-") or "study"
    lines = [line for table in tables for line in _floats(table, f"tab:{prefix}-{table.name}")]
    return "\n".join([_START, *lines, r"\msdaend", ""])


def display_name(label: str) -> str:
    """Replace the built-in method's name at the start of a label by the one that papers print."""
    names = {name: method.display_name for name, method in registry().items()}
    names["source_only_reprinted"] = f"{names['source_only']}, reprinted"
    return re.sub(r"^\w+(?=$|: | \()", lambda found: names.get(found[0], found[0]), label)


def _floats(table: TextTable, label: str) -> Iterator[str]:
    """A float cannot break across pages, so a long table becomes several."""
    cells = [list(map(_escaped, row)) for row in table.rows]
    for row, column in table.bold:
        cells[row][column] = rf"\textbf{{{cells[row][column]}}}"
    header, *body = (" & ".join(row) + r" \\" for row in cells)
    names = "ll" if table.name == "tests" else "l"
    columns = _PROSE_COLUMNS.get(table.name.partition("-")[0], names.ljust(len(cells[0]), "r"))
    for start in range(0, len(body), _ROWS_ON_A_PAGE):
        caption = rf"\caption{{{_escaped(table.caption)}}}\label{{{label}}}"
        if start:
            caption = rf"Table~\ref{{{label}}}, continued.\par"
            yield r"\clearpage"
        yield from (r"\begin{table}[htp]\centering\small", rf"{caption}\smallskip")
        yield from (rf"\msdafit{{\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule")
        yield from body[start : start + _ROWS_ON_A_PAGE]
        yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table}", "")


def _escaped(text: str) -> str:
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
