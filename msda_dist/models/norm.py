"""BatchNorm with statistics that are frozen, over the global batch, or over fixed groups."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from msda_dist.collectives import is_alone
from msda_dist.losses.precision import precise
from msda_dist.models.sync_norm import SyncBatchNorm


def replace_batch_norms(module: nn.Module, make: Callable[[_BatchNorm], nn.Module]) -> None:
    """Replace in place. Tensors keep their names, so the stock network still loads the weights."""
    for name, child in module.named_children():
        if isinstance(child, _BatchNorm):
            setattr(module, name, make(child))
        else:
            replace_batch_norms(child, make)


def has_batch_norm(module: nn.Module) -> bool:
    return any(isinstance(layer, _BatchNorm | FrozenNorm) for layer in module.modules())


def set_ghost_groups(module: nn.Module, groups: int) -> None:
    for layer in module.modules():
        if isinstance(layer, GhostNorm):
            layer.groups = groups


def learning_norms(module: nn.Module) -> list[nn.Module]:
    """The norms whose running statistics follow the batches."""
    norms = (layer for layer in module.modules() if isinstance(layer, _BatchNorm | SyncNorm))
    return [norm for norm in norms if norm.running_mean is not None]


def running_statistics(module: nn.Module) -> list[Tensor]:
    names = "running_mean", "running_var"
    return [getattr(norm, name) for norm in learning_norms(module) for name in names]


def flattened(vectors: list[Tensor]) -> Tensor:
    return torch.cat(vectors) if vectors else torch.empty(0)


def overwrite(vectors: list[Tensor], values: Tensor) -> None:
    """The reverse of `flattened`, in place and in a few launches."""
    if vectors:
        torch._foreach_copy_(vectors, values.split([len(vector) for vector in vectors]))


class FrozenNorm(nn.Module):
    """BatchNorm with fixed statistics. The scale and the shift still learn."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, original: _BatchNorm) -> None:
        super().__init__()
        self.weight, self.bias = original.weight, original.bias
        self.channels = original.num_features
        self.eps, self.momentum = original.eps, original.momentum or 0.1
        for name, buffer in original.named_buffers(recurse=False):
            self.register_buffer(name, buffer)
        # timm folds a dropout and an activation into some of its BatchNorms.
        self.drop = getattr(original, "drop", nn.Identity())
        self.act = getattr(original, "act", nn.Identity())

    def extra_repr(self) -> str:
        return str(self.channels)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.act(self.drop(self.normalise(inputs)))

    def normalise(self, inputs: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return F.batch_norm(inputs, *statistics, self.weight, self.bias, eps=self.eps)


class SyncNorm(FrozenNorm):
    """BatchNorm with statistics over the global batch."""

    def normalise(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return super().normalise(inputs)
        self.num_batches_tracked.add_(1)
        return self.from_batch(inputs)

    def from_batch(self, inputs: Tensor) -> Tensor:
        """Normalise by the statistics of `inputs`, and move the running ones towards them."""
        if is_alone():
            return self.torch_batch_norm(inputs, self.running_mean, self.running_var)
        outputs, *statistics = SyncBatchNorm.apply(inputs, self.weight, self.bias, self.eps)
        self.track(*statistics)
        return outputs

    def torch_batch_norm(self, inputs: Tensor, running_mean: Tensor, running_var: Tensor) -> Tensor:
        affine = self.weight, self.bias
        return F.batch_norm(
            inputs, running_mean, running_var, *affine, True, self.momentum, self.eps
        )

    @torch.no_grad()
    def track(self, mean: Tensor, variance: Tensor, count: Tensor | int) -> None:
        """`variance` is the biased one of `count` values."""
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * (count / (count - 1)), self.momentum)


class GhostNorm(SyncNorm):
    """Statistics over each of `groups` equal runs of rows, as that many ranks would have them.

    The running statistics become the mean of what those ranks' would be. That mean is linear in
    the groups' statistics, so the engine can average it over the real ranks once a step.
    """

    groups: int | None = None
    """If None, the layer acts as a `SyncNorm`."""

    def from_batch(self, inputs: Tensor) -> Tensor:
        if self.groups is None:
            return super().from_batch(inputs)
        if self.groups == 1:
            return self.torch_batch_norm(inputs, self.running_mean, self.running_var)
        grouped = inputs.unflatten(0, (self.groups, -1))
        # A compiler fuses the formula. Without one, a stock kernel for each group is faster.
        return (
            self._by_formula(grouped) if torch.compiler.is_compiling() else self._in_turn(grouped)
        )

    def _in_turn(self, grouped: Tensor) -> Tensor:
        running = self.running_mean, self.running_var
        means, variances = (statistic.repeat(len(grouped), 1) for statistic in running)
        outputs = [
            self.torch_batch_norm(*group) for group in zip(grouped, means, variances, strict=True)
        ]
        self.running_mean.copy_(means.mean(0))
        self.running_var.copy_(variances.mean(0))
        return torch.cat(outputs)

    def _by_formula(self, grouped: Tensor) -> Tensor:
        values, axes = precise(grouped), [1, *range(3, grouped.dim())]
        variances, means = torch.var_mean(values, axes, correction=0, keepdim=True)
        self.track(
            means.mean(0).flatten(), variances.mean(0).flatten(), values.numel() // means.numel()
        )
        outputs = (values - means) * torch.rsqrt(variances + self.eps)
        if self.weight is not None:
            outputs = outputs * self.weight.view(means.shape[2:]) + self.bias.view(means.shape[2:])
        return outputs.to(grouped.dtype).flatten(0, 1)
