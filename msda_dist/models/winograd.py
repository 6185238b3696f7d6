"""3×3 convolutions of small maps as matrix products, which a CPU computes faster in fp32.

This is Winograd's minimal filtering. With a filter `g` and a tile `d` of the input,

    output tile = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A

and summing ⊙ over the input channels is one matrix product for each place in the tile. That takes
a third to a fifth of the multiplications, and has a relative error of about 5e-6.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from msda_dist.models.onednn import beats_mkl

_POINTS = 0, 1, -1, 0.5, -2, 2, -0.5
"""Where the polynomials are evaluated, beside infinity. More points would round too much."""
_MAX_TILE = len(_POINTS) - 1
_MIN_CHANNELS, _MAX_SIDE, _MIN_ROWS = 128, 28, 8
"""On narrower layers, larger maps or fewer images, the transforms cost as much as they save."""
_MIN_CHANNELS_ON_SLOW_MKL = 512


def use_winograd(net: nn.Module) -> None:
    """Switch the suitable layers of `net`, for training only. No parameter changes."""
    min_channels = _MIN_CHANNELS_ON_SLOW_MKL if beats_mkl() else _MIN_CHANNELS
    for layer in plain_convolutions(net, min_channels):
        layer.__class__ = WinogradConv2d


def plain_convolutions(net: nn.Module, min_channels: int) -> Iterator[nn.Conv2d]:
    """The wide 3×3 layers that keep a map's size, and have no groups and no bias."""
    for layer in net.modules():
        if type(layer) is nn.Conv2d and min(layer.weight.shape[:2]) >= min_channels:
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation
            is_plain = layer.groups == 1 and layer.padding_mode == "zeros" and layer.bias is None
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1)) and is_plain:
                yield layer


class WinogradConv2d(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        if self.training and len(maps) >= _MIN_ROWS and max(maps.shape[2:]) <= _MAX_SIDE:
            return _Convolution.apply(maps, self.weight)
        return super().forward(maps)


class _Transforms(NamedTuple):
    """`inputs` and `outputs` are pairs of matrices [tiles, places, side]: down, and across."""

    inputs: tuple[Tensor, Tensor]
    outputs: tuple[Tensor, Tensor]
    filters: Tensor
    """The filters' transform [places², 9]."""


class _Convolution(torch.autograd.Function):
    """The backward pass is written out, because autograd's makes needless copies of the filters."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        to = _transforms(maps)
        filters = (to.filters @ weight.permute(0, 2, 3, 1).flatten(1, 2)).transpose(0, 1)
        context.save_for_backward(maps, filters)
        return _from_tiles(_to_tiles(maps, *to.inputs) @ filters.mT, *to.outputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, filters = context.saved_tensors
        to, for_maps, for_weight = _transforms(maps), None, None
        tiles = _to_tiles(gradient, *to.outputs)
        if context.needs_input_grad[0]:
            for_maps = _from_tiles(tiles @ filters, *to.inputs)
        if context.needs_input_grad[1]:
            for_filters = (tiles.mT @ _to_tiles(maps, *to.inputs)).transpose(0, 1)
            for_weight = (to.filters.T @ for_filters).unflatten(1, (3, 3)).permute(0, 3, 1, 2)
        return for_maps, for_weight


def _to_tiles(maps: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Transform maps [rows, channels, height, width] to [places², rows · tiles², channels]."""
    rows, channels, height, width = maps.shape
    tiles = across.flatten(0, 1) @ maps.permute(0, 2, 3, 1).reshape(-1, width, channels)
    tiles = down.flatten(0, 1) @ tiles.view(rows, height, -1)
    tiles = tiles.view(rows, *down.shape[:2], *across.shape[:2], channels)
    return tiles.permute(2, 4, 0, 1, 3, 5).reshape(down.shape[1] * across.shape[1], -1, channels)


def _from_tiles(tiles: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """The transpose of `_to_tiles`. The maps are channels-last."""
    channels = tiles.shape[2]
    tiles = tiles.view(down.shape[1], across.shape[1], -1, len(down), len(across), channels)
    down, across, rows = down.flatten(0, 1), across.flatten(0, 1), tiles.shape[2]
    maps = down.T @ tiles.permute(2, 3, 0, 4, 1, 5).reshape(rows, len(down), -1)
    maps = across.T @ maps.view(-1, len(across), channels)
    return maps.view(rows, down.shape[1], -1, channels).permute(0, 3, 1, 2)


def _transforms(maps: Tensor) -> _Transforms:
    down, across = (
        [torch.tensor(matrix, dtype=maps.dtype) for matrix in _constant_matrices(side)]
        for side in maps.shape[2:]
    )
    filters = torch.kron(down[2], across[2])
    return _Transforms((down[0], across[0]), (down[1], across[1]), filters)


@torch.compiler.assume_constant_result
def _constant_matrices(side: int) -> tuple[Any, ...]:
    return _matrices(side)


@cache
def _matrices(side: int) -> tuple[Any, ...]:
    """Bᵀ and A for every tile along one side, with the padding built in; and G."""
    tiles = -(-side // _MAX_TILE)
    size = -(-side // tiles)

    def evaluating(coefficients: int) -> np.ndarray:
        at_points = np.vander(_POINTS[: size + 1], coefficients, increasing=True)
        return np.vstack([at_points, np.eye(coefficients)[-1]])

    inputs, outputs = np.zeros((2, tiles, size + 2, tiles * size + 2))
    for tile in range(tiles):
        inputs[tile, :, tile * size : (tile + 1) * size + 2] = np.linalg.inv(evaluating(size + 2)).T
        outputs[tile, :, tile * size : (tile + 1) * size] = evaluating(size)
    return inputs[..., 1 : side + 1].tolist(), outputs[..., :side].tolist(), evaluating(3).tolist()
