"""BatchNorm with statistics over the global batch, or frozen, on any device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from msda_dist.collectives import gather, is_alone
from msda_dist.losses.precision import precise


def replace_batch_norms(module: nn.Module, kind: Callable[[_BatchNorm], nn.Module]) -> None:
    """The tensors and their names stay, so the stock network still loads the weights."""
    for name, child in module.named_children():
        if isinstance(child, _BatchNorm):
            setattr(module, name, kind(child))
        else:
            replace_batch_norms(child, kind)


def has_batch_norm(module: nn.Module) -> bool:
    return any(isinstance(each, _BatchNorm | FrozenNorm) for each in module.modules())


class FrozenNorm(nn.Module):
    """Keeps the statistics that it started with. Its scale and shift still learn."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, original: _BatchNorm) -> None:
        super().__init__()
        self.weight, self.bias = original.weight, original.bias
        self.eps, self.momentum = original.eps, original.momentum or 0.1
        for name, buffer in original.named_buffers(recurse=False):
            self.register_buffer(name, buffer)
        # timm folds a dropout and an activation into some of its BatchNorms.
        self.drop = getattr(original, "drop", nn.Identity())
        self.act = getattr(original, "act", nn.Identity())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.act(self.drop(self.normalise(inputs)))

    def normalise(self, inputs: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return F.batch_norm(inputs, *statistics, self.weight, self.bias, eps=self.eps)


class SyncNorm(FrozenNorm):
    """Torch's own SyncBatchNorm refuses CPU tensors. Every rank must hold equally many rows."""

    def normalise(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return super().normalise(inputs)
        if is_alone():
            self.num_batches_tracked.add_(1)
            statistics, affine = (self.running_mean, self.running_var), (self.weight, self.bias)
            return F.batch_norm(inputs, *statistics, *affine, True, self.momentum, self.eps)
        values, axes = precise(inputs), [0, *range(2, inputs.dim())]
        own_mean = values.mean(axes, keepdim=True)
        own_variance = (values - own_mean).square().mean(axes, keepdim=True)
        both = gather(torch.stack([own_mean, own_variance])[None])
        means, variances = both[:, 0], both[:, 1]
        mean = means.mean(0)
        variance = (variances + (means - mean).square()).mean(0)
        with torch.no_grad():
            count = len(means) * values.numel() // values.shape[1]
            self.running_mean.lerp_(mean.flatten(), self.momentum)
            self.running_var.lerp_(variance.flatten() * (count / (count - 1)), self.momentum)
            self.num_batches_tracked.add_(1)
        outputs = (values - mean) * torch.rsqrt(variance + self.eps)
        if self.weight is not None:
            outputs = outputs * self.weight.view(mean.shape) + self.bias.view(mean.shape)
        return outputs.to(inputs.dtype)
