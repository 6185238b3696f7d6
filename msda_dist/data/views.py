"""The weak and the strong view of a batch, uint8 [n, height, width, 3] in and out.

Every choice is drawn on the host from the image's slot, so the device never has to report back.
"""

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.images import GREY
from msda_dist.data.operations import OPERATIONS, Recolouring, Warp, warp
from msda_dist.data.settings import AugmentSettings
from msda_dist.data.transfer import beside
from msda_dist.randomness import Draws


def weak_view(images: Tensor, draws: Draws, settings: AugmentSettings) -> Tensor:
    return _shift_and_flip(images, draws.uniform("weak", 3), settings)


def strong_view(images: Tensor, draws: Draws, settings: AugmentSettings) -> Tensor:
    images = _shift_and_flip(images, draws.uniform("strong", 3), settings)
    for number in range(settings.rounds):
        images = operate(images, *draw_operations(draws, number, settings))
    if settings.cutout == 0:
        return images
    patches = boxes(images, draws.uniform("cutout", 2), np.full(len(images), settings.cutout))
    return images.masked_fill(box_mask(images, *patches), GREY)


def draw_operations(
    draws: Draws, round_number: int, settings: AugmentSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Each slot's operation, by name, and its magnitude."""
    which, strength = draws.uniform(f"round {round_number}", 2).T
    chosen = (which * len(settings.operations)).astype(int)
    ranges = [settings.magnitudes.get(n, OPERATIONS[n].usual) for n in settings.operations]
    low, high = np.array(ranges, float)[chosen].T
    whole = np.array([OPERATIONS[name].whole for name in settings.operations])[chosen]
    magnitudes = low + strength * (high - low + whole)
    return np.array(settings.operations)[chosen], np.where(whole, np.floor(magnitudes), magnitudes)


def operate(images: Tensor, names: np.ndarray, magnitudes: np.ndarray) -> Tensor:
    """Each image after its own operation. Images are grouped, so each kind of work runs once."""
    _, height, width, _ = images.shape
    groups: dict[Recolouring | None, list[int]] = {}
    matrices = []
    for row, name in enumerate(names):
        operation = OPERATIONS[name]
        if isinstance(operation, Warp):
            matrices.append(operation.matrix(magnitudes[row], height, width))
        groups.setdefault(None if isinstance(operation, Warp) else operation, []).append(row)

    order = np.concatenate(list(groups.values()))
    sizes = [len(rows) for rows in groups.values()]
    there, back = beside(images, np.stack([order, order.argsort()]))
    grouped = images.index_select(0, there).split(sizes)
    strengths = beside(images, magnitudes[order]).split(sizes)
    done = [
        kind.apply(group, strength)
        if kind
        else warp(group, beside(images, np.array(matrices, float)))
        for kind, group, strength in zip(groups, grouped, strengths, strict=True)
    ]
    return torch.cat(done).index_select(0, back)


def boxes(images: Tensor, centres: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows [n, height] and columns [n, width] of boxes, from shares of the image's sides."""

    def covered(length: int, centre: np.ndarray) -> np.ndarray:
        return np.abs((np.arange(length) + 0.5) / length - centre[:, None]) < sides[:, None] / 2

    return covered(images.shape[1], centres[:, 0]), covered(images.shape[2], centres[:, 1])


def box_mask(images: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """[n, height, width, 1], true inside each box."""
    return beside(images, rows)[:, :, None, None] & beside(images, columns)[:, None, :, None]


def _shift_and_flip(images: Tensor, uniform: np.ndarray, settings: AugmentSettings) -> Tensor:
    count, height, width, _ = images.shape

    def shifted(length: int, draw: np.ndarray) -> np.ndarray:
        reach = round(settings.shift * length)
        places = np.arange(length) + (draw[:, None] * (2 * reach + 1)).astype(int) - reach
        return length - 1 - np.abs(length - 1 - np.abs(places))

    rows, columns = shifted(height, uniform[:, 0]), shifted(width, uniform[:, 1])
    if settings.flip:
        columns = np.where(uniform[:, 2:] < 0.5, columns[:, ::-1], columns)
    lines = beside(images, (rows + height * np.arange(count)[:, None]).ravel())
    moved = images.flatten(0, 1).index_select(0, lines).view(images.shape)
    return moved.gather(2, beside(images, columns)[:, None, :, None].expand(images.shape))
