"""Named arrays in one file, for results that can be computed again."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from msda_dist.runs.snapshots import Arrays
from msda_dist.storage.files import write_bytes


def read_arrays(path: Path, version: int) -> Arrays | None:
    """None if the file is absent or damaged, or has another version."""
    unreadable = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
    with suppress(*unreadable), path.open("rb") as file:
        arrays = dict(np.load(file))
        return arrays if arrays.pop("format_version") == version else None
    return None


def write_arrays(path: Path, arrays: Arrays, version: int) -> None:
    content = io.BytesIO()
    np.savez(content, format_version=version, **arrays)  # type: ignore[arg-type]
    path.parent.mkdir(exist_ok=True)
    write_bytes(path, content.getvalue())
