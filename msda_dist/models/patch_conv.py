"""3×3 convolutions of tiny maps as one matrix product, which a CPU computes faster in bf16.

Winograd's transforms would round too much in bf16, so this multiplies the patches themselves.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.models.winograd import plain_convolutions

_MIN_CHANNELS, _MAX_SIDE = 256, 4
"""On larger maps or narrower layers, oneDNN's own convolution is as fast."""


def use_patch_products(net: nn.Module) -> None:
    """Switch the suitable layers of `net`, for training only. No parameter changes."""
    for layer in plain_convolutions(net, _MIN_CHANNELS):
        layer.__class__ = PatchConv2d


class PatchConv2d(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[2:]
        if not self.training or max(height, width) > _MAX_SIDE:
            return super().forward(maps)
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        shifted = [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)]
        filters = self.weight.permute(0, 2, 3, 1).flatten(1)
        outputs = F.linear(torch.cat(shifted, 3).flatten(0, 2), filters)
        return outputs.view(len(maps), height, width, -1).permute(0, 3, 1, 2)
