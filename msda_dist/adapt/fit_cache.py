"""Fitted results on the disk, so that a later round of labelling reuses them."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from msda_dist import __version__
from msda_dist.runs.snapshots import Arrays
from msda_dist.storage.files import write_bytes

FORMAT_VERSION = 2


@dataclass(frozen=True)
class DiskFitCache:
    """A result that is damaged, or was fitted by another release, is fitted again."""

    folder: Path
    run_id: str
    """The run whose network the results were fitted on."""

    def __call__(self, key: Any, compute: Callable[[], Arrays]) -> Arrays:
        made_from = repr((FORMAT_VERSION, __version__, self.run_id, key))
        path = self.folder / f"{hashlib.sha256(made_from.encode()).hexdigest()[:32]}.npz"
        unreadable = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
        with suppress(*unreadable), path.open("rb") as file:
            return dict(np.load(file))
        arrays, content = compute(), io.BytesIO()
        np.savez(content, **arrays)  # type: ignore[arg-type]
        self.folder.mkdir(exist_ok=True)
        write_bytes(path, content.getvalue())
        return arrays
