"""Version 1 of the feature cache, whose files have no checksum and no record of their precision.

Such a file is taken over only if it has no hole, and a few of its rows come out alike again.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

_ROWS_CHECKED = 4
_TOLERANCE = {"fp64": 1e-7, "fp32": 1e-4, "fp16": 1e-2}
_HOLE = 64
"""A disk loses whole sectors, which then read as zeros. Each holds a run of so many values."""


def old_features(
    folder: Path, extractor: tuple[Any, ...], contents: bytes, shape: tuple[int, int]
) -> np.ndarray | None:
    """The features of a shard with these content ids, if there is a whole file of them."""
    digest = hashlib.sha256(json.dumps([1, *extractor]).encode() + contents).hexdigest()
    try:
        features = np.load(folder / f"{digest[:32]}.npy", mmap_mode="r")
    except (FileNotFoundError, EOFError, ValueError):
        return None
    if features.shape != shape or features.dtype != np.float32:
        return None
    values = features.reshape(-1)
    runs = values[: len(values) // _HOLE * _HOLE].reshape(-1, _HOLE)
    is_whole = np.isfinite(values).all() and runs.any(1).all() and features.any(1).all()
    return features if is_whole else None


def rows_to_check(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _ROWS_CHECKED).astype(int))


def are_alike(stored: np.ndarray, computed: np.ndarray, precision: str) -> bool:
    return np.abs(computed - stored).max() <= _TOLERANCE[precision] * np.abs(stored).max()
