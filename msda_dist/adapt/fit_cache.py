"""Fitted results on the disk, so that a later round of labelling reuses them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msda_dist import __version__
from msda_dist.adapt.array_files import read_arrays, write_arrays
from msda_dist.runs.snapshots import Arrays

FORMAT_VERSION = 3


@dataclass(frozen=True)
class DiskFitCache:
    """A result that is damaged, or was fitted by another release, is fitted again."""

    folder: Path
    run_id: str
    """The run whose network the results were fitted on."""

    def __call__(self, key: Any, compute: Callable[[], Arrays]) -> Arrays:
        made_from = repr((FORMAT_VERSION, __version__, self.run_id, key))
        path = self.folder / f"{hashlib.sha256(made_from.encode()).hexdigest()[:32]}.npz"
        if (arrays := read_arrays(path, FORMAT_VERSION)) is None:
            write_arrays(path, arrays := compute(), FORMAT_VERSION)
        return arrays
