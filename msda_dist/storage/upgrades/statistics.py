"""Version 1 of `statistics.safetensors`, which knew no groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_TESTS = 6


def with_groups(arrays: dict[str, np.ndarray], about: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each image of each site becomes a group of its own."""
    if about["format_version"] > 1:
        return arrays
    added = {}
    for number in range(len(about["sites"])):
        images = float(arrays[f"sites.{number}.counts"].sum())
        added[f"sites.{number}.grouping"] = np.array([images, images, 1 / images, False])
        added[f"sites.{number}.correlations"] = np.zeros(_TESTS)
    return arrays | added
