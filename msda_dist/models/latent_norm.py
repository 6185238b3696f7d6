"""BatchNorm over latent domains, to which each image belongs by a weight."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from msda_dist.collectives import gather
from msda_dist.losses.precision import precise
from msda_dist.models.norm import SyncNorm, replace_batch_norms


class Assignment:
    """What the norms of one network share during a pass."""

    def __init__(self) -> None:
        self.branch: Callable[[Tensor], Tensor] | None = None
        """From the stem's output to logits [rows, domains]. Without it, a pass is one domain."""
        self.logits: Tensor | None = None
        """Set by the first norm, for the others."""


def make_latent(net: nn.Module, assignment: Assignment) -> None:
    replace_batch_norms(net, partial(LatentNorm, assignment=assignment))


class LatentNorm(SyncNorm):
    """Only a pass without a branch moves the running statistics, and so decides predictions."""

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
        places = list(range(2, values.dim()))
        means = values.mean(places, keepdim=True)
        moments = [means.flatten(1), (values - means).square().mean(places), weights]
        everyone = gather(torch.cat(moments, 1)).split([each.shape[1] for each in moments], 1)
        all_means, all_variances = everyone[0][:, None], everyone[1][:, None]
        shares = (everyone[2] / everyone[2].sum(0).clamp(min=1e-12))[..., None]
        # Sums of products, because autocast would take a matrix product in low precision.
        mean = (shares * all_means).sum(0)
        variance = (shares * (all_variances + (all_means - mean).square())).sum(0)
        scales = weights[..., None] * torch.rsqrt(variance + self.eps)
        scale, shift = scales.sum(1), -(scales * mean).sum(1)
        if self.weight is not None:
            scale, shift = scale * self.weight, shift * self.weight + self.bias
        outputs = torch.addcmul(shift.view(means.shape), values, scale.view(means.shape))
        return outputs.reshape_as(inputs).to(inputs.dtype)
