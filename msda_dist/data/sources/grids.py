"""A table's cells as text, whichever format holds them."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from msda_dist.data.images import MAX_FILE_BYTES
from msda_dist.data.libraries import needed_for
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.parquet import Embedded, parquet_records
from msda_dist.data.sources.resolve_paths import read_bytes, read_text
from msda_dist.errors import InputError, first_line

DELIMITED = ".csv", ".tsv"
_WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
SUFFIXES = *DELIMITED, *_WORKBOOKS, ".jsonl", ".parquet"
SEVERAL_VALUES = "<several values>"
"""The text of a cell that holds a list or a mapping."""

_CELL_WITH_A_VALUE = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]{0,200}>')
_MOST_CELLS = 30_000_000

Rows = Iterator[tuple[int, list[str]]]
"""Each row's number, and its cells."""


class Grid(NamedTuple):
    rows: Callable[[], Rows]
    delimiter: str = ""
    sheet: str = ""


def suffix_of(file: FileRef) -> str:
    return PurePosixPath(file.name).suffix.lower()


def grids(file: FileRef, embedded: Embedded | None = None) -> list[Grid]:
    """The ways to read a file: one for each delimiter, or for each sheet."""
    if suffix_of(file) in _WORKBOOKS:
        return _sheets(file)
    if suffix_of(file) == ".parquet":
        return [_of_records(parquet_records(file, embedded))]
    text = read_text(file)
    if suffix_of(file) == ".jsonl":
        return [_of_records(_json_records(file, text))]
    return [Grid(lambda d=each: _delimited(file, text, d), each) for each in ",;\t"]  # type: ignore[misc]


def _delimited(file: FileRef, text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}. Close every quote.") from None


def _sheets(file: FileRef) -> list[Grid]:
    with needed_for(str(file), "python-calamine"):
        from python_calamine import CalamineError, CalamineWorkbook

    content = read_bytes(file)
    try:
        if content.startswith(b"PK"):
            _check_workbook_size(file, zipfile.ZipFile(io.BytesIO(content)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"Cannot read {file}: {first_line(error)}. Save it again.") from None
    return [_of_rows(rows)._replace(sheet=name) for name, rows in sheets.items()]


def _check_workbook_size(file: FileRef, book: zipfile.ZipFile) -> None:
    """calamine holds every cell up to a sheet's last, and ends the process if they do not fit."""
    parts = [part for part in book.infolist() if part.filename.endswith(".xml")]
    if sum(part.file_size for part in parts) > MAX_FILE_BYTES:
        raise InputError(
            f"{file} unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes. Save it as CSV."
        )
    for part in parts:
        cells = _CELL_WITH_A_VALUE.findall(book.read(part)) if "sheets/" in part.filename else []
        letters = max({column for column, _ in cells}, key=lambda c: (len(c), c), default=b"")
        columns = reduce(lambda total, letter: 26 * total + letter - ord("A") + 1, letters, 0)
        rows = max((int(row) for _, row in cells), default=0)
        if columns * rows > _MOST_CELLS:
            raise InputError(
                f"A sheet of {file} reaches to {letters.decode()}{rows}, above the limit of "
                f"{_MOST_CELLS:,} cells. Clear any stray cell, or save it as CSV."
            )


def _json_records(file: FileRef, text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records.append({**json.loads(line.strip() or "{}")})
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{file}, line {number}, is not a JSON object. Mend it.") from None
    return records


def _of_records(records: list[dict[str, Any]]) -> Grid:
    """The header is row 0, so that a row's number is its record's."""
    header = list({key: None for record in records for key in record})
    return _of_rows([header, *([record.get(key) for key in header] for record in records)], 0)


def _of_rows(rows: list[list[Any]], first: int = 1) -> Grid:
    return Grid(lambda: ((n, list(map(cell_text, row))) for n, row in enumerate(rows, first)))


def cell_text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return SEVERAL_VALUES
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
