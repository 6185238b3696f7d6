"""Where in an image a model finds the evidence for its answer.

Each place of a late layer gets the gradient of the answer times its activation, summed over the
channels (HiResCAM; Draelos and Carin, 2020). The layer is found by running the network, so any
convolutional or transformer backbone will do.
"""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import colormaps
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.v2.functional import gaussian_blur

from msda_dist.devices import exact_fp32
from msda_dist.errors import InputError
from msda_dist.models.backbone import main_backbone
from msda_dist.models.network import predict_images

_MIN_CELLS = 6
"""A coarser map says too little, so an earlier layer gives it."""
_LAST_NORMS = 5
"""Those of a transformer's last two blocks, where its class token gathers most evidence."""
_OPACITY = 0.65


@exact_fp32()
def heat_maps(network: Any, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logits, the features, and maps [n, height, width] from 0 to 1 for the likeliest class."""
    seen: list[tuple[nn.Module, Tensor]] = []

    def keep(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad and len(output) == len(images):
            seen.append((module, output))

    with torch.enable_grad(), ExitStack() as hooks:
        for module in main_backbone(network).net.modules():
            hooks.enter_context(module.register_forward_hook(keep))
        logits, features = predict_images(network, images.clone().requires_grad_())
        layers = _layers(seen, images.shape[2:])
        answer = (logits.max(1).values - logits.mean(1)).sum()
        gradients = torch.autograd.grad(answer, layers, materialize_grads=True)
    grids = (
        _as_grid(a.detach(), g, images.shape[2:]) for a, g in zip(layers, gradients, strict=True)
    )
    maps = torch.stack(list(grids)).relu().sum(0)
    if layers[0].dim() == 3:  # Single tokens are noisy.
        maps = gaussian_blur(maps, [3, 3])
    maps = F.interpolate(maps, images.shape[2:], mode="bilinear")[:, 0]
    return logits.detach(), features.detach(), maps / maps.amax((1, 2), keepdim=True).clamp(1e-30)


def overlaid(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The image in grey, under the map in colour, so that no colour of its own passes for heat."""
    heat = np.asarray(Image.fromarray(heat).resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))
    colours, grey = 255 * colormaps["inferno"](heat)[..., :3], pixels.mean(2, keepdims=True)
    return (_OPACITY * colours + (1 - _OPACITY) * grey).astype(np.uint8)


def _layers(seen: list[tuple[nn.Module, Tensor]], size: torch.Size) -> list[Tensor]:
    """A transformer's last normalised tokens, or else the last feature map that is fine enough."""
    norms = [output for module, output in seen if isinstance(module, nn.LayerNorm)]
    norms = [each for each in norms if _is_map(each, size) or _are_tokens(each, size)]
    if norms and _are_tokens(last := norms[-1], size):  # Swin has tokens too, but ends in a map.
        if last.shape[1] == math.prod(_grid(last.shape[1], size)):
            return [last]  # There is no class token, so these are pooled.
        return [each for each in norms if each.shape == last.shape][-_LAST_NORMS:]
    maps = [output for _, output in seen if _is_map(output, size)]
    if not maps:
        raise InputError(
            "This backbone has no feature map or tokens from which to draw a heat map."
        )
    finest = min(_MIN_CELLS, max(min(_sides(each, size)) for each in maps))
    return [each for each in maps if min(_sides(each, size)) >= finest][-1:]


def _is_map(output: Tensor, size: torch.Size) -> bool:
    return output.dim() == 4 and bool(_sides(output, size))


def _are_tokens(output: Tensor, size: torch.Size) -> bool:
    return output.dim() == 3 and bool(_grid(output.shape[1], size))


def _sides(output: Tensor, size: torch.Size) -> tuple[int, ...]:
    """A feature map's height and width, whether its channels come first or last. Else nothing."""
    for height, width in output.shape[2:], output.shape[1:3]:
        if height > 1 and abs(height * size[1] / size[0] - width) < 1.5:
            return height, width
    return ()


def _grid(tokens: int, size: torch.Size) -> tuple[int, ...]:
    """The rows and columns of patches. Up to five class and register tokens may come first."""
    for patch in range(2, min(size) // 2 + 1):
        if 0 <= tokens - (size[0] // patch) * (size[1] // patch) <= 5:
            return size[0] // patch, size[1] // patch
    return ()


def _as_grid(layer: Tensor, gradient: Tensor, size: torch.Size) -> Tensor:
    """[n, 1, rows, columns]"""
    if layer.dim() == 3:  # Tokens share much, so each counts by how it differs from their mean.
        grid, evidence = _grid(layer.shape[1], size), (layer - layer.mean(1, True)) * gradient
        return evidence[:, -math.prod(grid) :].sum(2).unflatten(1, grid)[:, None]
    has_channels_first = _sides(layer, size) == layer.shape[2:]
    return (layer * gradient).sum(1 if has_channels_first else 3)[:, None]
