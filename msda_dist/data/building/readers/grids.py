"""A table's cells as text, whichever format holds them."""

import csv
import io
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from msda_dist.data.building.readers.file_refs import DiskFile, FileRef, TarMember
from msda_dist.data.building.readers.resolve_paths import read_text
from msda_dist.errors import InputError, first_line

DELIMITED = ".csv", ".tsv"
_WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
SUFFIXES = *DELIMITED, *_WORKBOOKS, ".jsonl", ".parquet"

Rows = Iterator[tuple[int, list[str]]]
"""Each row's number, and its cells."""


class Grid(NamedTuple):
    rows: Callable[[], Rows]
    delimiter: str = ""
    sheet: str = ""


class Embedded(dict[str, FileRef]):
    """The images inside a Parquet file, by the name that stands in their cells."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch


def suffix_of(file: FileRef) -> str:
    return PurePosixPath(file.name).suffix.lower()


def grids(file: FileRef, embedded: Embedded | None = None) -> list[Grid]:
    """The ways to read a file: one for each delimiter, or for each sheet."""
    if suffix_of(file) in _WORKBOOKS:
        return _sheets(file)
    if suffix_of(file) == ".parquet":
        return [_of_records(_parquet_records(file, embedded))]
    text = read_text(file)
    if suffix_of(file) == ".jsonl":
        return [_of_records(_json_records(file, text))]
    return [Grid(lambda d=each: _delimited(file, text, d), each) for each in ",;\t"]  # type: ignore[misc]


def _delimited(file: FileRef, text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}. Close every quote.") from None


def _sheets(file: FileRef) -> list[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Cannot read {file}: {first_line(error)}. Save it again.") from None
    return [_of_rows(rows)._replace(sheet=name) for name, rows in sheets.items()]


def _json_records(file: FileRef, text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records.append({**json.loads(line.strip() or "{}")})
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{file}, line {number}, is not a JSON object. Mend it.") from None
    return records


def _parquet_records(file: FileRef, embedded: Embedded | None) -> list[dict[str, Any]]:
    """Hugging Face stores an image as its bytes and path, and a class as a number."""
    import pyarrow
    from pyarrow import parquet

    records: list[dict[str, Any]] = []
    try:
        source = str(file) if isinstance(file, DiskFile) else io.BytesIO(file.read())
        table = parquet.ParquetFile(source)
        about = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        names = {k: dict(enumerate(f["names"])) for k, f in features.items() if "names" in f}
        with tempfile.NamedTemporaryFile(
            dir=embedded.scratch if embedded is not None else None, delete=embedded is None
        ) as copy:
            for record in (r for batch in table.iter_batches(256) for r in batch.to_pylist()):
                for column, value in record.items():
                    if column in names:
                        record[column] = names[column].get(value, value)
                    elif isinstance(value, dict) and value.get("bytes"):
                        base = PurePosixPath(value.get("path") or "image").name
                        record[column] = name = f"{len(records) + 1}/{base}"
                        if embedded is not None:
                            where = Path(copy.name), copy.tell(), copy.write(value["bytes"])
                            embedded[name] = TarMember(Path(str(file)), name, *where)
                    elif isinstance(value, dict):
                        record[column] = value.get("path")
                records.append(record)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(f"Cannot read {file}: {first_line(error)}. Save it again.") from None
    return records


def _of_records(records: list[dict[str, Any]]) -> Grid:
    """The header is row 0, so that a row's number is its record's."""
    header = list({key: None for record in records for key in record})
    return _of_rows([header, *([record.get(key) for key in header] for record in records)], 0)


def _of_rows(rows: list[list[Any]], first: int = 1) -> Grid:
    return Grid(lambda: ((n, list(map(_text, row))) for n, row in enumerate(rows, first)))


def _text(value: Any) -> str:
    """Several values get a line each, which no table takes for a path or a label."""
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
