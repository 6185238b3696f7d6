"""MixUp and CutMix: each image is mixed with its partner, in shares drawn from Beta(α, α)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor

from msda_dist.data.transfer import beside
from msda_dist.data.views import box_mask, boxes
from msda_dist.randomness import Draws


@dataclass(frozen=True)
class Mixing:
    kind: Literal["mixup", "cutmix"]
    alpha: float

    def __call__(self, images: Tensor, partners: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Mixed real-valued images [n, height, width, 3], and the share [n] that `images` keep."""
        uniform = draws.uniform("mix", 3)
        shares = betaincinv(self.alpha, self.alpha, uniform[:, 0])
        if self.kind == "mixup":
            kept = beside(images, shares).to(images.dtype)
            return torch.lerp(partners, images, kept.view(-1, 1, 1, 1)), kept
        rows, columns = boxes(images, uniform[:, 1:], np.sqrt(1 - shares))
        # A box may run over the edge, so the share is what it really leaves.
        kept = beside(images, 1 - rows.mean(1) * columns.mean(1)).to(images.dtype)
        return torch.where(box_mask(images, rows, columns), partners, images), kept
