"""Brightness, contrast and sharpness of images, and blank and noise images."""

import torch
import torch.nn.functional as F
from torch import Tensor

APPEARANCE_STATISTICS = "brightness", "contrast", "sharpness"

_LEVEL = 1 / 255
_GRAINS = 1, 2, 4, 8


def appearance_statistics(images: Tensor) -> Tensor:
    """The logarithms of `APPEARANCE_STATISTICS`, from [rows, 3, height, width] between 0 and 1."""
    grey = images.float().mean(1)
    contrast = grey.std((1, 2)) + _LEVEL
    bends = sum(grey.diff(2, axis).abs().mean((1, 2)) for axis in (1, 2)) + _LEVEL / 10
    return torch.stack([grey.mean((1, 2)) + 10 * _LEVEL, contrast, bends / contrast], 1).log()


def are_blank(images: Tensor, keepdim: bool = False) -> Tensor:
    deviations = (images - images.mean((2, 3), keepdim=True)).abs()
    return deviations.flatten(1).mean(1, keepdim) < _LEVEL / 2


def noise_images(height_width: tuple[int, int]) -> Tensor:
    """Coloured and grey noise of several grains, and faint noise on black, grey and white."""
    random, found = torch.Generator().manual_seed(0), []
    for grain in _GRAINS:
        size = [max(8, side // grain) for side in height_width]
        for channels in 3, 1:
            noise = torch.rand(1, channels, *size, generator=random).expand(1, 3, *size)
            found.append(F.interpolate(noise, height_width, mode="bilinear"))
    return torch.cat([*found, *(0.1 * found[0] + level for level in (0, 0.45, 0.9))])
