"""Mixing an image with a partner: MixUp, CutMix, or their Fourier amplitudes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.augment.params import boxes, packed
from msda_dist.data.augment.views import box_mask
from msda_dist.randomness import Draws

_FAINT = 1e-3
"""The phase of a frequency fainter than this is rounding noise."""


@dataclass(frozen=True)
class Mixing:
    """MixUp or CutMix, with each image's share drawn from Beta(α, α)."""

    name: Literal["mixup", "cutmix"]
    alpha: float
    own_dominates: bool = False
    """Each image keeps the larger share, and so dominates its own row and no other."""

    def params(self, draws: Draws, height: int, width: int) -> Tensor:
        """Draw the share that each image keeps, and for CutMix the box that it gives up."""
        from scipy.special import betaincinv  # Reading a config should not wait for SciPy.

        uniform = draws.uniform("mix", 3)
        shares = betaincinv(self.alpha, self.alpha, uniform[:, 0])
        if self.own_dominates:
            shares = np.maximum(shares, 1 - shares)
        if self.name == "mixup":
            return packed(shares)
        cut = boxes(uniform[:, 1:], np.sqrt(1 - shares), height, width)
        if self.own_dominates:  # Rounding to whole pixels must not take a box past half the area.
            cut[:, 1::2] = np.minimum(cut[:, 1::2], np.sqrt(0.5) * np.array([height, width]) // 1)
        # A box may run over the edge, so the share is what it really leaves.
        return packed(1 - cut[:, 1] * cut[:, 3] / (height * width), cut)

    def mix(self, images: Tensor, partners: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        """Mix real-valued images [n, height, width, 3], and return the shares [n] kept too."""
        kept = params[:, 0].to(images.dtype, copy=True)
        if self.name == "mixup":
            return torch.lerp(partners, images, kept.view(-1, *[1] * (images.dim() - 1))), kept
        return torch.where(box_mask(images, params[:, 1:]), partners, images), kept


@torch.library.custom_op("msda_dist::with_amplitudes", mutates_args=())
def with_amplitudes(images: Tensor, styles: Tensor, shares: Tensor) -> Tensor:
    """Give images [n, 3, height, width] `shares` [n] of the Fourier amplitudes of `styles`.

    The images keep their phases, which hold the shapes; amplitudes hold colours and textures. This
    is a custom operator because Inductor has no code for complex numbers, and may mistake an FFT's
    strides.
    """
    spectrum = torch.fft.rfft2(images)
    phases = spectrum / (spectrum.abs() + _FAINT)
    restyled = torch.fft.irfft2(phases * torch.fft.rfft2(styles).abs(), images.shape[2:])
    mixed = torch.lerp(images, restyled, shares.view(-1, 1, 1, 1)).clamp(0, 1)
    return torch.empty_like(images).copy_(mixed)


with_amplitudes.register_fake(lambda images, styles, shares: torch.empty_like(images))
