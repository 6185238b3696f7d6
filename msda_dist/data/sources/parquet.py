"""A Parquet file's records. Hugging Face stores an image as bytes, and a class as a number."""

import io
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from msda_dist.data.images import MAX_FILE_BYTES
from msda_dist.data.libraries import needed_for
from msda_dist.data.sources.file_refs import DiskFile, FileRef, TarMember
from msda_dist.data.sources.resolve_paths import read_bytes
from msda_dist.data.sources.stand_ins import stand_in_cause
from msda_dist.errors import InputError, first_line

_BATCH = 256
_BYTES_PER_CELL = 32
"""About what Python takes to hold a cell, beside its text."""


class Embedded(dict[str, FileRef]):
    """The images inside a Parquet file, by the name that stands in their cells."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch


def parquet_records(file: FileRef, embedded: Embedded | None) -> list[dict[str, Any]]:
    with needed_for(str(file), "pyarrow"):
        import pyarrow
        from pyarrow import parquet

    if isinstance(file, DiskFile) and (cause := stand_in_cause(Path(str(file)))):
        raise InputError(f"Cannot read {file}: {cause}.")
    try:
        source = str(file) if isinstance(file, DiskFile) else io.BytesIO(read_bytes(file))
        _check_size(file, table := parquet.ParquetFile(source))
        return list(_records(file, table, embedded))
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError, OSError) as error:
        if getattr(error, "errno", None):  # Without one, it is pyarrow's word for a damaged file.
            raise
        raise InputError(f"Cannot read {file}: {first_line(error)}. Save it again.") from None


def _check_size(file: FileRef, table: Any) -> None:
    """Parquet stores a repeated value once, so a small file can unpack to any size."""
    columns = [column.path for column in table.schema if not column.path.endswith(".bytes")]
    size = table.metadata.num_rows * len(columns) * _BYTES_PER_CELL
    batches = table.iter_batches(_BATCH, columns=columns)
    while size <= MAX_FILE_BYTES:
        if (batch := next(batches, None)) is None:
            return
        size += batch.nbytes
    raise InputError(
        f"The {table.metadata.num_rows:,} rows of {file} unpack to more than the limit of "
        f"{MAX_FILE_BYTES:,} bytes. Keep only the columns of paths and labels, or split the file."
    )


def _class_names(table: Any) -> dict[str, dict[int, str]]:
    """For each column of class numbers, their names."""
    try:
        about = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        return {k: dict(enumerate(f["names"])) for k, f in features.items() if "names" in f}
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise ValueError(
            "its `huggingface` metadata, which names the classes, is damaged"
        ) from None


def _records(file: FileRef, table: Any, embedded: Embedded | None) -> Iterator[dict[str, Any]]:
    names = _class_names(table)
    records = (record for batch in table.iter_batches(_BATCH) for record in batch.to_pylist())
    with tempfile.NamedTemporaryFile(
        dir=embedded.scratch if embedded is not None else None, delete=embedded is None
    ) as copy:
        for number, record in enumerate(records, 1):
            for column, value in record.items():
                if column in names and isinstance(value, int):
                    record[column] = names[column].get(value, value)
                elif isinstance(value, dict) and value.get("bytes"):
                    base = PurePosixPath(value.get("path") or "image").name
                    record[column] = name = f"{number}/{base}"
                    if embedded is not None:
                        where = Path(copy.name), copy.tell(), copy.write(value["bytes"])
                        embedded[name] = TarMember(Path(str(file)), name, *where)
                elif isinstance(value, dict) and "path" in value:
                    record[column] = value["path"]
                elif isinstance(value, str):
                    record[column] = sys.intern(value)
            yield record
