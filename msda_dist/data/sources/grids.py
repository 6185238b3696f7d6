"""A table's cells as text, whichever format holds them."""

import csv
import io
import json
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial, reduce
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from msda_dist.data.images import MAX_FILE_BYTES
from msda_dist.data.libraries import needed_for
from msda_dist.data.sources.file_refs import DiskFile, FileRef, TarMember, stand_in_cause
from msda_dist.errors import InputError, first_line

DELIMITED = ".csv", ".tsv"
_WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
TABLE_SUFFIXES = *DELIMITED, *_WORKBOOKS, ".jsonl", ".parquet"
SEVERAL_VALUES = "<several values>"
"""The text of a cell that holds a list or a mapping."""

_CELL_WITH_A_VALUE = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]{0,200}>')
_MAX_CELLS = 30_000_000
_PARQUET_BATCH = 256
_BYTES_PER_CELL = 32
"""About what Python takes to hold a cell, beside its text."""

Rows = Iterator[tuple[int, list[str]]]
"""Each row's number, and its cells."""


class Grid(NamedTuple):
    rows: Callable[[], Rows]
    delimiter: str = ""
    sheet: str = ""
    images: dict[str, FileRef] | None = None
    """The images inside a Parquet file, by the names that stand in their cells."""


def read_grids(file: FileRef, scratch: Path | None = None) -> list[Grid]:
    """Return the ways to read a file: one for each delimiter, or for each sheet."""
    if file.suffix in _WORKBOOKS:
        return _sheets(file)
    if file.suffix == ".parquet":
        return [_parquet(file, scratch)]
    text = file.read_text()
    if file.suffix == ".jsonl":
        return [_from_records(_json_records(file, text))]
    return [Grid(partial(_delimited, file, text, delimiter), delimiter) for delimiter in ",;\t"]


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

    content = file.read_or_refuse()
    try:
        if content.startswith(b"PK"):
            _check_workbook_size(file, zipfile.ZipFile(io.BytesIO(content)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"Cannot read {file}: {first_line(error)}. Save it again.") from None
    return [_from_rows(rows)._replace(sheet=name) for name, rows in sheets.items()]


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
        if columns * rows > _MAX_CELLS:
            raise InputError(
                f"A sheet of {file} reaches to {letters.decode()}{rows}, above the limit of "
                f"{_MAX_CELLS:,} cells. Clear any stray cell, or save it as CSV."
            )


def _parquet(file: FileRef, scratch: Path | None) -> Grid:
    """Embedded images are copied into `scratch`. Without one, they are left out."""
    with needed_for(str(file), "pyarrow"):
        import pyarrow
        from pyarrow import parquet

    if isinstance(file, DiskFile) and (cause := stand_in_cause(file.path)):
        raise InputError(f"Cannot read {file}: {cause}.")
    try:
        source = str(file) if isinstance(file, DiskFile) else io.BytesIO(file.read_or_refuse())
        table = parquet.ParquetFile(source)
        _check_parquet_size(file, table)
        return _parquet_grid(file, table, scratch)
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError, OSError) as error:
        if getattr(error, "errno", None):  # pyarrow's OSError for a damaged file has no errno.
            raise
        raise InputError(f"Cannot read {file}: {first_line(error)}. Save it again.") from None


def _check_parquet_size(file: FileRef, table: Any) -> None:
    """Parquet stores a repeated value once, so a small file can unpack to any size."""
    columns = [column.path for column in table.schema if not column.path.endswith(".bytes")]
    size = table.metadata.num_rows * len(columns) * _BYTES_PER_CELL
    batches = table.iter_batches(_PARQUET_BATCH, columns=columns)
    while size <= MAX_FILE_BYTES:
        if (batch := next(batches, None)) is None:
            return
        size += batch.nbytes
    raise InputError(
        f"The {table.metadata.num_rows:,} rows of {file} unpack to more than the limit of "
        f"{MAX_FILE_BYTES:,} bytes. Keep only the columns of paths and labels, or split the file."
    )


def _huggingface_classes(table: Any) -> dict[str, dict[int, str]]:
    """For each column of class numbers, their names."""
    try:
        about = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        return {k: dict(enumerate(f["names"])) for k, f in features.items() if "names" in f}
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise ValueError(
            "its `huggingface` metadata, which names the classes, is damaged"
        ) from None


def _parquet_grid(file: FileRef, table: Any, scratch: Path | None) -> Grid:
    """Hugging Face stores an image as bytes, and a class as a number. Both become names."""
    names, records, images = _huggingface_classes(table), [], dict[str, FileRef]()
    rows = (record for batch in table.iter_batches(_PARQUET_BATCH) for record in batch.to_pylist())
    with tempfile.NamedTemporaryFile(dir=scratch, delete=scratch is None) as copy:
        for number, record in enumerate(rows, 1):
            for column, value in record.items():
                if column in names and isinstance(value, int):
                    record[column] = names[column].get(value, value)
                elif isinstance(value, dict) and value.get("bytes"):
                    base = PurePosixPath(value.get("path") or "image").name
                    record[column] = name = f"{number}/{base}"
                    if scratch:
                        where = Path(copy.name), copy.tell(), copy.write(value["bytes"])
                        images[name] = TarMember(file.path, name, *where)
                elif isinstance(value, dict) and "path" in value:
                    record[column] = value["path"]
                elif isinstance(value, str):
                    record[column] = sys.intern(value)
            records.append(record)
    return _from_records(records)._replace(images=images)


def _json_records(file: FileRef, text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records.append({**json.loads(line.strip() or "{}")})
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{file}, line {number}, is not a JSON object. Mend it.") from None
    return records


def _from_records(records: list[dict[str, Any]]) -> Grid:
    """The header is row 0, so that a row's number is its record's."""
    header = list({key: None for record in records for key in record})
    return _from_rows([header, *([record.get(key) for key in header] for record in records)], 0)


def _from_rows(rows: list[list[Any]], first: int = 1) -> Grid:
    return Grid(lambda: ((n, list(map(cell_text, row))) for n, row in enumerate(rows, first)))


def cell_text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return SEVERAL_VALUES
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
