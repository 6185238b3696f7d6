"""Reading a CSV or TSV with the columns `path`, `domain`, `label`, `split` and `group`."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePosixPath

from msda_dist.data.building.readers.entries import Entry, ReadContext
from msda_dist.data.building.readers.file_refs import FileRef
from msda_dist.data.building.readers.resolve_paths import locate, tidy_path
from msda_dist.data.names import (
    SPLITS,
    clean_name,
    domain_and_split,
    label_text,
    loose_key,
    name_key,
)
from msda_dist.errors import InputError, nearest, unknown

COLUMNS = ("path", "domain", "label", "split", "group")

_SYNONYMS = {"path": ("filepath", "imagepath", "filename", "file", "image"), "label": ("class",)}
_TITLE_LINES = 50

Row = dict[str, str]


def find_header(text: str) -> tuple[str, int, list[str]] | None:
    """Return the delimiter, the header's line number and its cells, or None without a header."""
    for number, line in enumerate(islice(io.StringIO(text, newline=""), _TITLE_LINES), 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            positions = _column_positions(cells)
            if "path" in positions and len(positions) > 1:
                return delimiter, number, cells
    return None


def from_table(file: FileRef, text: str, context: ReadContext) -> list[Entry]:
    rows = dict(table_rows(file, text, context.notes))
    if not rows:
        raise InputError(f"{file} has a header and no rows. Add one row per image.")
    splits = _splits(file, rows)
    found = locate(file, [tidy_path(row["path"]) for row in rows.values()], context)
    entries = []
    for (line, row), (original, path) in zip(rows.items(), found, strict=True):
        label = label_text(row.get("label", ""))
        domain = context.domain or row.get("domain", "source" if label else "target")
        if not domain:
            raise InputError(f"{file}, line {line}, has no domain. Fill it in.")
        group = name_key(row.get("group", "")) or None
        entries.append(Entry(original, clean_name(domain), splits[line], label, path, group))
    return entries


def table_rows(file: FileRef, text: str, notes: list[str]) -> Iterator[tuple[int, Row]]:
    """Yield each row's line number and its cells by column. Ignored columns go into `notes`."""
    if (found := find_header(text)) is None:
        raise InputError(
            f"{file} has no header. Start it with a line that names the columns path, domain and "
            "label, separated by commas, semicolons or tabs."
        )
    delimiter, skipped, header = found
    positions = _column_positions(header)
    _check_columns(file, header, positions, notes)
    lines = islice(io.StringIO(text, newline=""), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line = skipped + reader.line_num
            cells = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
            row = {column: cells[position] for column, position in positions.items()}
            if not any(cells) or name_key(row["path"]) == name_key(header[positions["path"]]):
                continue
            if any(cells[len(header) :]) or any("\n" in cell for cell in row.values()):
                raise InputError(
                    f"{file}, line {line}, does not fit the header. Put a value that holds "
                    f"{delimiter!r} in double quotes, and close every quote."
                )
            if not row["path"]:
                raise InputError(f"{file}, line {line}, has no path. Fill it in, or delete it.")
            yield line, row
    except csv.Error as error:
        raise InputError(
            f"{file}, line {skipped + reader.line_num}: {error}. Close every quote."
        ) from None


def _column_positions(header: list[str]) -> dict[str, int]:
    keys = [loose_key(cell) for cell in header]
    return {
        column: keys.index(name)
        for column in COLUMNS
        if (name := next((n for n in (column, *_SYNONYMS.get(column, ())) if n in keys), None))
    }


def _check_columns(
    file: FileRef, header: list[str], positions: dict[str, int], notes: list[str]
) -> None:
    others = [c.strip() for n, c in enumerate(header) if c.strip() and n not in positions.values()]
    for name in others:
        if loose_key(name) in positions:
            raise InputError(f"{file} has the column '{name}' twice. Delete or rename one.")
        if meant := nearest(name, set(COLUMNS) - positions.keys(), cutoff=0.75):
            raise InputError(
                f"{file} has a column '{name}' and none called '{meant}'. Call it that, or, if it "
                "is something else, by a name that is less alike."
            )
    if others:
        notes.append(f"Passed over the column(s) {', '.join(others)} of {file}.")


def _splits(file: FileRef, rows: dict[int, Row]) -> dict[int, str]:
    """Return each line's split. A row without one follows its group, or else the file's name."""
    stated, of_group = {}, {}
    for line, row in rows.items():
        if word := row.get("split"):
            if word.lower() not in SPLITS:
                choices = dict.fromkeys(SPLITS.values())
                raise InputError(f"{file}, line {line}: {unknown('split', word, choices)}")
            stated[line] = SPLITS[word.lower()]
            of_group[_group(row)] = stated[line]
    of_group.pop(None, None)
    default = domain_and_split(PurePosixPath(file.name).stem)[1] if not stated else None
    return {
        line: stated.get(line) or of_group.get(_group(row)) or default or "train"
        for line, row in rows.items()
    }


def _group(row: Row) -> tuple[str, str] | None:
    return (name_key(row.get("domain", "")), name_key(row["group"])) if row.get("group") else None
