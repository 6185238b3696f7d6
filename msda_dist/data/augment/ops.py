"""RandAugment's operations on batches, each image with its own magnitude.

Images are uint8 [n, height, width, 3] and magnitudes are float32 [n]. Each operation follows the
Pillow function of its name.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.data.images import GREY

Range = tuple[float, float]


@dataclass(frozen=True)
class Recolouring:
    """An operation that leaves every pixel where it is."""

    apply: Callable[[Tensor, Tensor], Tensor]
    usual: Range = (0, 0)
    limits: Range = (0, 0)
    whole: bool = False
    """Whether its magnitude is an integer."""


@dataclass(frozen=True)
class Warp:
    """An affine map. A batch's warps, of whatever kind, are done in one call of `warp`."""

    matrix: Callable[[float, int, int], list[list[float]]]
    """Takes a magnitude, height and width. The 2×3 result maps output to input, from the centre."""
    usual: Range
    limits: Range
    whole: bool = False


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    """Bilinear resampling by `matrices` [n, 2, 3], grey where the image does not reach."""
    _, height, width, _ = images.shape
    y = torch.arange(height, device=images.device)[:, None, None] + (0.5 - height / 2)
    x = torch.arange(width, device=images.device)[:, None] + (0.5 - width / 2)
    per_x, per_y, offset = matrices[:, None, None].unbind(-1)
    from_x, from_y = (per_x * x + offset + per_y * y).unbind(-1)
    grid = torch.stack([from_x * (2 / width), from_y * (2 / height)], -1)
    planes = images.permute(0, 3, 1, 2).float()
    sampled = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    outside = (from_x.abs() > width / 2) | (from_y.abs() > height / 2)
    # The small addition keeps a flat area from rounding down by one level.
    return (sampled + 1e-3).byte().permute(0, 2, 3, 1).masked_fill(outside[..., None], GREY)


def _rotation(degrees: float, height: int, width: int) -> list[list[float]]:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return [[cos, -sin, 0], [sin, cos, 0]]


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    low = images.amin(1, keepdim=True).amin(2, keepdim=True)
    span = images.amax(1, keepdim=True).amax(2, keepdim=True) - low
    stretched = (images - low).float() * 255 / span.clamp(min=1)
    return torch.where(span > 0, stretched.byte(), images)


def _equalize(images: Tensor, _: Tensor) -> Tensor:
    levels = images.flatten(1, 2).long()
    counts = levels.new_zeros(len(images), 256, 3).scatter_add_(1, levels, torch.ones_like(levels))
    brightest = counts.gather(1, levels.amax(1, keepdim=True))
    step = (levels.shape[1] - brightest) // 255
    table = ((counts.cumsum(1) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step[:, None] > 0, table.byte().gather(1, levels).view(images.shape), images)


def _solarize(images: Tensor, thresholds: Tensor) -> Tensor:
    return torch.where(images < thresholds.view(-1, 1, 1, 1), images, 255 - images)


def _posterize(images: Tensor, bits: Tensor) -> Tensor:
    dropped = (8 - bits).byte().view(-1, 1, 1, 1)
    return images >> dropped << dropped


def _enhancer(dull: Callable[[Tensor], Tensor]) -> Recolouring:
    """Blend from a `dull` version of the image at magnitude 0, through the image itself at 1."""

    def enhance(images: Tensor, factors: Tensor) -> Tensor:
        start = dull(images)
        return (start + factors.view(-1, 1, 1, 1) * (images - start)).clamp(0, 255).byte()

    return Recolouring(enhance, usual=(0.1, 1.9), limits=(0, 10))


def _black(images: Tensor) -> Tensor:
    return torch.zeros((), device=images.device)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.int().unbind(-1)
    return ((red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16).float()[..., None]


def _mean_grey(images: Tensor) -> Tensor:
    return (_grey(images).mean((1, 2), keepdim=True) + 0.5).floor()


def _smooth(images: Tensor) -> Tensor:
    levels = images.float()
    columns = levels[:, :-2] + levels[:, 1:-1] + levels[:, 2:]
    boxes = columns[:, :, :-2] + columns[:, :, 1:-1] + columns[:, :, 2:]
    levels[:, 1:-1, 1:-1] = ((boxes + 4 * levels[:, 1:-1, 1:-1]) / 13).round()
    return levels


OPERATIONS: dict[str, Recolouring | Warp] = {
    "identity": Recolouring(lambda images, _: images),
    "autocontrast": Recolouring(_autocontrast),
    "equalize": Recolouring(_equalize),
    "invert": Recolouring(lambda images, _: 255 - images),
    "solarize": Recolouring(_solarize, (0, 256), (0, 256), whole=True),
    "posterize": Recolouring(_posterize, (4, 8), (1, 8), whole=True),
    "brightness": _enhancer(_black),
    "color": _enhancer(_grey),
    "contrast": _enhancer(_mean_grey),
    "sharpness": _enhancer(_smooth),
    "rotate": Warp(_rotation, (-30, 30), (-180, 180)),
    "shear_x": Warp(lambda m, h, w: [[1, m, 0], [0, 1, 0]], (-0.3, 0.3), (-2, 2)),
    "shear_y": Warp(lambda m, h, w: [[1, 0, 0], [m, 1, 0]], (-0.3, 0.3), (-2, 2)),
    "translate_x": Warp(lambda m, h, w: [[1, 0, m * w], [0, 1, 0]], (-0.3, 0.3), (-1, 1)),
    "translate_y": Warp(lambda m, h, w: [[1, 0, 0], [0, 1, m * h]], (-0.3, 0.3), (-1, 1)),
}
