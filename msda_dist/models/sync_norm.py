"""BatchNorm's training pass over all ranks' rows, with one collective in each direction."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.collectives import all_reduce, gather, world_size
from msda_dist.losses.precision import precise


class SyncBatchNorm(torch.autograd.Function):
    """Unlike torch's SyncBatchNorm, this takes CPU tensors. Every rank must hold a row or more.

    Returns the outputs, and the global batch's mean, biased variance and number of values, each
    [channels]. The input is saved for the backward pass as it came, and not as an fp32 copy.
    """

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        local = torch.var_mean(precise(inputs), _axes(inputs), correction=0)
        local_count = torch.full_like(local[0], inputs.numel() // inputs.shape[1])
        variances, means, counts = gather(torch.stack([*local, local_count])[None]).unbind(1)
        count = counts.sum(0)
        shares = counts / count
        mean = (shares * means).sum(0)
        variance = (shares * (variances + (means - mean).square())).sum(0)
        context.save_for_backward(inputs, weight, mean, torch.rsqrt(variance + eps), count)
        context.mark_non_differentiable(mean, variance, count)
        return F.batch_norm(inputs, mean, variance, weight, bias, eps=eps), mean, variance, count

    @staticmethod
    def backward(
        context: Any, gradient: Tensor, *_: Tensor
    ) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        inputs, weight, mean, inverse_std, count = context.saved_tensors
        axes, shape = _axes(inputs), (-1, *[1] * (inputs.dim() - 2))
        gradient = precise(gradient)
        normalised = (inputs - mean.view(shape)) * inverse_std.view(shape)
        sums = all_reduce(torch.stack([(gradient * normalised).sum(axes), gradient.sum(axes)]))
        slope, offset = (sums / count).unbind()
        # The weight and the bias get the mean over ranks, which DDP's averaging leaves as it is.
        # This rank's local sums cannot serve: Inductor may reduce them in place.
        for_weight, for_bias = (sums / world_size()).unbind()
        scale = inverse_std if weight is None else inverse_std * weight
        residual = gradient - offset.view(shape) - normalised * slope.view(shape)
        for_inputs = (residual * scale.view(shape)).to(inputs.dtype)
        if weight is None:
            return for_inputs, None, None, None
        return for_inputs, for_weight, for_bias, None


def _axes(inputs: Tensor) -> list[int]:
    return [0, *range(2, inputs.dim())]
