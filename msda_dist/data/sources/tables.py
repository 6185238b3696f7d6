"""Finding a table's columns `path`, `domain`, `label`, `split` and `group`, and its rows."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from msda_dist.data.names import loose_key, name_key
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.grids import SEVERAL_VALUES, Grid, cell_text, read_grids
from msda_dist.errors import InputError, nearest

COLUMNS = ("path", "domain", "label", "split", "group")

_SYNONYMS = {
    "path": (
        *("filepath", "imagepath", "filename", "file", "image"),
        *("imagefile", "imagename", "imageid", "imgpath", "img"),
    ),
    "label": ("class", "classname", "category"),
}
_KNOWN = {column: (column, *_SYNONYMS.get(column, ())) for column in COLUMNS}
_MAX_TITLE_LINES, _SAMPLED_ROWS = 50, 10_000
_GROUP_NAME = re.compile("patient|subject|person|case|study|slide|lesion|video|serial|part", re.I)
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}

Row = dict[str, str]


class UnknownColumns(InputError):
    """We cannot tell which columns hold the paths and the labels."""


@dataclass(frozen=True)
class Table:
    file: FileRef
    grid: Grid
    line: int
    header: list[str]
    positions: dict[str, int]
    one_hot: Sequence[int] = ()
    """The columns that are named after the classes, if the labels are flags."""

    @property
    def has_labels(self) -> bool:
        return "label" in self.positions or bool(self.one_hot)

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header, but for empty ones and repeats of the header."""
        path = self.positions["path"]
        for line, cells in self.grid.rows():
            cells = [cell.strip() for cell in cells] + [""] * (len(self.header) - len(cells))
            is_header = name_key(cells[path]) == name_key(self.header[path])
            if line > self.line and any(cells) and not is_header:
                yield line, cells

    def rows(
        self, extra: str = "", is_name: Callable[[str], bool] = lambda cell: False
    ) -> Iterator[tuple[int, Row]]:
        """Yield each row's line and its cells by column, with the column `extra` if it is there.

        A line break in a cell is taken for an unclosed quote, unless `is_name` accepts the cell.
        """
        keys = list(map(loose_key, self.header))
        positions = self.positions | ({extra: keys.index(extra)} if extra and extra in keys else {})
        self._check_columns(positions)
        for line, cells in self.cells():
            row = {column: cells[position] for column, position in positions.items()}
            if self.one_hot:
                flagged = [self.header[n].strip() for n in self.one_hot if _FLAGS[cells[n].lower()]]
                row["label"] = cell_text(flagged)
            where = f"{self.file}, line {line},"
            for column, cell in row.items():
                if cell == SEVERAL_VALUES:
                    raise InputError(f"{where} has several {column}s, and we take one. Keep one.")
                if ("\n" in cell or "\r" in cell) and not is_name(cell):
                    raise InputError(
                        f"{where} has a {column} that holds a line break: {cell[:60]!r}. Remove "
                        "the break, or if the cell has run on, close every quote."
                    )
            if self.grid.delimiter and any(cells[len(self.header) :]):
                raise InputError(
                    f"{where} does not fit the header. Put a value that holds "
                    f"{self.grid.delimiter!r} in double quotes, and close every quote."
                )
            if not row["path"]:
                raise InputError(f"{where} has no path. Fill it in, or delete it.")
            yield line, row

    def notes(self) -> list[str]:
        """Return a warning if any column is ignored."""
        if not (unused := self.unused_columns(self.positions)):
            return []
        note = f"Passed over the column(s) {', '.join(unused.values())} of {self.file}."
        return [note if "group" in self.positions else note + self._group_hint(unused)]

    def unused_columns(self, positions: dict[str, int]) -> dict[int, str]:
        used = {*positions.values(), *self.one_hot}
        names = enumerate(map(str.strip, self.header))
        return {position: name for position, name in names if name and position not in used}

    def _check_columns(self, positions: dict[str, int]) -> None:
        in_use = {loose_key(self.header[n]) for n in (*positions.values(), *self.one_hot)}
        for name in self.unused_columns(positions).values():
            if loose_key(name) in positions and loose_key(name) in in_use:
                raise InputError(
                    f"{self.file} has the column '{name}' twice. Delete or rename one."
                )
            if meant := nearest(name, set(COLUMNS) - positions.keys(), cutoff=0.75):
                raise InputError(
                    f"{self.file} has a column '{name}' and none called '{meant}'. Call it that, "
                    "or, if it is something else, by a name that is less alike."
                )

    def _group_hint(self, unused: dict[int, str]) -> str:
        """Offer the unused column that looks most like a patient's id, if its values repeat."""
        values: dict[int, Counter[str]] = {n: Counter() for n in unused}
        for _, cells in islice(self.cells(), _SAMPLED_ROWS):
            for n in unused:
                values[n][cells[n]] += 1
        ranked = []
        for n, counts in values.items():
            del counts[""]
            has_group_name = bool(_GROUP_NAME.search(self.header[n]))
            max_groups = counts.total() - 1 if has_group_name else counts.total() / 2
            if (1 if has_group_name else 2) < len(counts) <= max_groups:
                ranked.append((has_group_name, len(counts), unused[n]))
        if not ranked:
            return ""
        name = max(ranked)[2]
        return (
            f" If images with the same {name} belong together, as a patient's do, give "
            f"--group-column {shlex.quote(name)}. Otherwise they can fall into two splits, which "
            "flatters a score."
        )


def open_tables(
    file: FileRef, columns: Mapping[str, str], scratch: Path | None = None
) -> list[Table]:
    """Return a file's table, or those of a workbook's sheets.

    `columns` are the user's names for ours. A Parquet file's images are copied into `scratch`.
    """
    grids = read_grids(file, scratch)
    found = [table for grid in grids if (table := _with_header(file, grid, columns))]
    if found:
        return found if found[0].grid.sheet else found[:1]
    firsts = (
        next((c for _, c in _first_rows(grid) if sum(map(bool, c)) > 1), []) for grid in grids
    )
    if header := [cell.strip() for cell in max(firsts, key=len, default=[]) if cell.strip()]:
        raise unknown_columns(file, header)
    raise UnknownColumns(
        f"{file} has no header. Start it with a line that names the columns path, domain and "
        "label, separated by commas, semicolons or tabs."
    )


def unknown_columns(file: FileRef, header: Sequence[str]) -> UnknownColumns:
    names = ", ".join(repr(cell.strip()[:40]) for cell in header[:30])
    return UnknownColumns(
        f"{file} has no header that we know. Its columns are {names}. Name the images' with "
        "--path-column NAME and the labels' with --label-column NAME, or start it with a line "
        "that names the columns path, domain and label."
    )


def _first_rows(grid: Grid) -> list[tuple[int, list[str]]]:
    rows: list[tuple[int, list[str]]] = []
    with suppress(InputError):  # With the wrong delimiter, quotes may never close.
        rows.extend(islice(grid.rows(), _MAX_TITLE_LINES))
    return rows


def _with_header(file: FileRef, grid: Grid, columns: Mapping[str, str]) -> Table | None:
    for line, header in _first_rows(grid):
        positions = _column_positions(header, columns)
        if "path" not in positions:
            continue
        table = Table(file, grid, line, header, positions)
        others = list(table.unused_columns(positions))
        if not table.has_labels and len(others) > 1:
            flags = {cells[n].lower() for _, cells in table.cells() for n in others}
            if flags and flags <= _FLAGS.keys():
                return replace(table, one_hot=others)
        if len(positions) > 1:
            return table
    return None


def _column_positions(header: list[str], columns: Mapping[str, str]) -> dict[str, int]:
    """The user's name for a column comes first. Another table of the build may have ours."""
    keys, positions = [loose_key(cell) for cell in header], dict[str, int]()
    for wanted in {c: [loose_key(name)] for c, name in columns.items()}, _KNOWN:
        for column, names in wanted.items():
            free = (keys.index(name) for name in names if name in keys)
            place = next((n for n in free if n not in positions.values()), None)
            if place is not None:
                positions.setdefault(column, place)
    return positions
