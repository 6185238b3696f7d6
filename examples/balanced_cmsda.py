"""CMSDA, plus a term that keeps the target's predictions spread over the classes.

msda train demo method.name=examples/balanced_cmsda.py method.balance_weight=0.5
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from msda_dist.extending import Batch, Cmsda, CmsdaOptions, Outcome, global_mean


class BalancedOptions(CmsdaOptions):
    balance_weight: NonNegativeFloat = 0.2
    """The factor on the divergence of the target's mean prediction from the uniform one."""


class BalancedCmsda(Cmsda):
    """CMSDA that resists collapsing onto a few classes."""

    name = "balanced_cmsda"
    Options = BalancedOptions

    def terms(self, batch: Batch, h_s: Tensor, h_t: Tensor | None = None) -> Outcome:
        losses, statistics = super().terms(batch, h_s, h_t)
        if h_t is not None:
            # Over all ranks' rows: a mean over this rank's alone would change with their number.
            shares = global_mean(self.classify(h_t).softmax(1))
            divergence = (shares * torch.log(shares * len(shares) + 1e-8)).sum()
            losses["balance"] = self.options.balance_weight * divergence
        return Outcome(losses, statistics)
