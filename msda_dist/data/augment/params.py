"""The random parameters of a view, drawn on the host from each image's slot.

The parameters travel with the images as one float32 tensor [n, columns], so making a view is
pure tensor code: it has static shapes, compiles, and never reports back from the device.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.augment.ops import OPERATIONS, Warp
from msda_dist.data.settings import AugmentSettings
from msda_dist.randomness import Draws

_IDENTITY = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
_MAX_CROP_ASPECT = 4 / 3
_QUARTER_TURNS = np.array([np.linalg.matrix_power([[0, -1], [1, 0]], n) for n in range(4)])
_MATRIX_COLUMNS, _ROUND_COLUMNS = 6, 8


class Round(NamedTuple):
    """One operation for each image."""

    operations: Tensor
    """[n] indices into `OPERATIONS`."""
    magnitudes: Tensor
    matrices: Tensor
    """[n, 2, 3], for the operations that warp."""


def weak_params(draws: Draws, settings: AugmentSettings, height: int, width: int) -> Tensor:
    """The columns are the shift down, the shift across, whether to flip, and any warp's six."""
    return packed(_geometry(draws, "weak", settings, height, width))


def strong_params(draws: Draws, settings: AugmentSettings, height: int, width: int) -> Tensor:
    """The columns are the weak view's, four for the cutout's box, and eight per round."""
    geometry = _geometry(draws, "strong", settings, height, width)
    sides = np.full(len(geometry), settings.cutout)
    cutout = boxes(draws.uniform("cutout", 2), sides, height, width)
    rounds = [
        round_columns(*draw_operations(draws, number, settings), height, width)
        for number in range(settings.rounds)
    ]
    return packed(geometry, cutout, *rounds)


def feature_params(draws: Draws, view: str, settings: AugmentSettings, width: int) -> Tensor:
    """Draw factors for a frozen backbone's features: dropout in the strong view, 1 in the weak."""
    if view == "weak":
        return packed(np.ones(len(draws.slots)))
    kept = draws.uniform("features", width) >= settings.cutout
    return packed(kept / max(1 - settings.cutout, 1 / width))


def unpack_strong(params: Tensor) -> tuple[Tensor, Tensor, list[Round]]:
    """Return the weak view's columns, the cutout's and the rounds."""
    weak = 3 + (params.shape[1] - 7) % _ROUND_COLUMNS  # A warp has fewer columns than a round.
    starts = range(weak + 4, params.shape[1], _ROUND_COLUMNS)
    rounds = [unpack_round(params[:, start : start + _ROUND_COLUMNS]) for start in starts]
    return params[:, :weak], params[:, weak : weak + 4], rounds


def draw_operations(
    draws: Draws, round_number: int, settings: AugmentSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the name of each slot's operation, and its magnitude."""
    which, strength = draws.uniform(f"round {round_number}", 2).T
    chosen = (which * len(settings.operations)).astype(int)
    ranges = [settings.magnitudes.get(n, OPERATIONS[n].usual) for n in settings.operations]
    low, high = np.array(ranges, float)[chosen].T
    whole = np.array([OPERATIONS[name].whole for name in settings.operations])[chosen]
    magnitudes = low + strength * (high - low + whole)
    return np.array(settings.operations)[chosen], np.where(whole, np.floor(magnitudes), magnitudes)


def round_columns(names: np.ndarray, magnitudes: np.ndarray, height: int, width: int) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(OPERATIONS)}
    matrices: list[Any] = [
        operation.matrix(magnitude, height, width) if isinstance(operation, Warp) else _IDENTITY
        for operation, magnitude in zip(map(OPERATIONS.get, names), magnitudes, strict=True)
    ]
    return np.column_stack([[numbers[n] for n in names], magnitudes, np.reshape(matrices, (-1, 6))])


def unpack_round(columns: Tensor) -> Round:
    return Round(columns[:, 0].long(), columns[:, 1], columns[:, 2:].reshape(-1, 2, 3))


def boxes(centres: np.ndarray, sides: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return [n, 4]: top, height, left and width in pixels. Inputs are shares of the image."""

    def extent(length: int, centre: np.ndarray) -> list[np.ndarray]:
        inside = np.abs((np.arange(length) + 0.5) / length - centre[:, None]) < sides[:, None] / 2
        return [inside.argmax(1), inside.sum(1)]

    return np.column_stack([*extent(height, centres[:, 0]), *extent(width, centres[:, 1])])


def packed(*columns: np.ndarray) -> Tensor:
    return torch.from_numpy(np.column_stack(columns).astype(np.float32))


def _geometry(
    draws: Draws, view: str, settings: AugmentSettings, height: int, width: int
) -> np.ndarray:
    uniform = draws.uniform(view, 3)
    reach = np.array([round(settings.shift * height), round(settings.shift * width)])
    shifts = (uniform[:, :2] * (2 * reach + 1)).astype(int) - reach
    columns = [shifts, settings.flip & (uniform[:, 2] < 0.5)]
    matrices = np.tile(_IDENTITY, (len(uniform), 1, 1))
    if settings.crop_area < 1:
        matrices = _crops(draws.uniform(f"{view} crop", 4), settings.crop_area, height, width)
    if settings.turns:
        choices = _QUARTER_TURNS if height == width else _QUARTER_TURNS[::2]
        chosen = (draws.uniform(f"{view} turn", 1)[:, 0] * len(choices)).astype(int)
        matrices[:, :, :2] = matrices[:, :, :2] @ choices[chosen]
    if settings.crop_area < 1 or settings.turns:
        columns.append(matrices.reshape(-1, _MATRIX_COLUMNS))
    return np.column_stack(columns)


def _crops(uniform: np.ndarray, min_area: float, height: int, width: int) -> np.ndarray:
    """The matrices of `warp`. A crop's area is uniform, and its shape is one that fits."""
    areas = min_area + uniform[:, :1] * (1 - min_area)
    stretch = np.minimum(_MAX_CROP_ASPECT, 1 / areas) ** (2 * uniform[:, 1:2] - 1)
    sides = np.sqrt(areas * np.hstack([stretch, 1 / stretch]))
    matrices = np.zeros((len(uniform), 2, 3))
    matrices[:, [0, 1], [0, 1]] = sides
    matrices[:, :, 2] = (uniform[:, 2:] - 0.5) * (1 - sides) * [width, height]
    return matrices
