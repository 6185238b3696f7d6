"""Fitted results, kept beside a run's outputs so that a later round reuses them."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msda_dist import __version__
from msda_dist.runs.snapshots import Arrays
from msda_dist.storage.files import write_bytes

FORMAT_VERSION = 1

_MADE_FROM = "made_from"


@dataclass(frozen=True)
class KeptFits:
    """It is a cache: a file that is damaged, or of other runs or another release, is made again."""

    folder: Path
    run_ids: tuple[str, ...]

    def get(
        self, name: str, compute: Callable[[], Arrays], labels: Mapping[int, int] | None = None
    ) -> Arrays:
        """`labels` are any that the result depends on."""
        inputs = FORMAT_VERSION, __version__, self.run_ids, sorted((labels or {}).items())
        path, key = self.folder / f"{name}.npz", hashlib.sha256(repr(inputs).encode()).hexdigest()
        unreadable = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
        with suppress(*unreadable), path.open("rb") as file:
            arrays = dict(np.load(file))
            if str(arrays.pop(_MADE_FROM)) == key:
                return arrays
        arrays, content = compute(), io.BytesIO()
        np.savez(content, **arrays, **{_MADE_FROM: key})  # type: ignore[arg-type]
        self.folder.mkdir(exist_ok=True)
        write_bytes(path, content.getvalue())
        return arrays
