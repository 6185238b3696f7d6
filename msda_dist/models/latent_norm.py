"""BatchNorm over latent domains, to which each image belongs by a weight."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from msda_dist.collectives import gather_together
from msda_dist.losses.precision import precise
from msda_dist.models.norm import GhostNorm, replace_batch_norms


class Assignment:
    """What the norms of one network share during a pass."""

    def __init__(self) -> None:
        self.branch: Callable[[Tensor], Tensor] | None = None
        """Maps the stem's output to logits [rows, domains]. If None, a pass is one domain."""
        self.logits: Tensor | None = None
        """The branch's output, which the first norm sets and the others read."""


def make_latent(net: nn.Module, assignment: Assignment) -> None:
    replace_batch_norms(net, partial(LatentNorm, assignment=assignment))


class LatentNorm(GhostNorm):
    """Only a pass without a branch moves the running statistics, and so decides predictions.

    Batch statistics are over the global batch, unless there are ghost groups.
    """

    def __init__(self, original: nn.modules.batchnorm._BatchNorm, assignment: Assignment) -> None:
        super().__init__(original)
        self.assignment = assignment

    def normalise(self, inputs: Tensor) -> Tensor:
        assignment = self.assignment
        if assignment.branch is None:
            return super().normalise(inputs)
        if assignment.logits is not None:
            return self._weighted(inputs, assignment.logits.softmax(1))
        outputs = self._weighted(inputs, precise(inputs.new_ones(len(inputs), 1)))
        assignment.logits = precise(assignment.branch(outputs))
        return outputs

    def _weighted(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Σ_d w[i,d] · (x_i − μ_d) / √(σ²_d + ε), which is one scale and shift for each image."""
        values = precise(inputs if inputs.dim() > 2 else inputs[..., None])
        spatial_axes = list(range(2, values.dim()))
        means = values.mean(spatial_axes, keepdim=True)
        moments = [means.flatten(1), (values - means).square().mean(spatial_axes), weights]
        # From here on, tensors are [groups, rows, domains, channels].
        if self.groups:
            moments = [moment.unflatten(0, (self.groups, -1)) for moment in moments]
        else:
            moments = [moment[None] for moment in gather_together(*moments)]
        all_means, all_variances = moments[0][:, :, None], moments[1][:, :, None]
        shares = (moments[2] / moments[2].sum(1, keepdim=True).clamp(min=1e-12))[..., None]
        # Sums of products, because autocast would take a matrix product in low precision.
        mean = (shares * all_means).sum(1, keepdim=True)
        variance = (shares * (all_variances + (all_means - mean).square())).sum(1, keepdim=True)
        local_weights = weights.unflatten(0, (len(mean), -1))[..., None]
        scales = local_weights * torch.rsqrt(variance + self.eps)
        scale, shift = scales.sum(2), -(scales * mean).sum(2)
        if self.weight is not None:
            scale, shift = scale * self.weight, shift * self.weight + self.bias
        outputs = torch.addcmul(shift.view(means.shape), values, scale.view(means.shape))
        return outputs.reshape_as(inputs).to(inputs.dtype)
