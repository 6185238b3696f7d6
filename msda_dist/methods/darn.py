"""Domain aggregation networks, on MDAN's networks.

    g_k = γ · (c_k + μ · d_k)
    L   = the minimum over the simplex of g · a + |a|₂

The minimiser is a ∝ max(ν − g, 0), where |max(ν − g, 0)|₂ = 1. The paper finds ν by bisection; we
solve for it. The gradient with `a` detached is exact.
"""

from pydantic import PositiveFloat
from torch import Tensor

from msda_dist.losses.groups import masked_mean
from msda_dist.methods.mdan import PerSourceAdversaries, PerSourceOptions


class DarnOptions(PerSourceOptions):
    sharpness: PositiveFloat = 1
    """γ. A larger one puts the weight on fewer sources."""


class Darn(PerSourceAdversaries):
    """A discriminator for each source, with most weight on the sources that fit best."""

    name = "darn"
    display_name = "DARN"
    paper = (
        "Wen, Greiner and Schuurmans, Domain Aggregation Networks for Multi-Source Domain "
        "Adaptation, ICML 2020"
    )
    Options = DarnOptions
    options: DarnOptions

    def combine(self, c: Tensor, d: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        g = self.options.sharpness * (c + d)
        a = _minimiser(g.detach(), present)
        return g @ a + a.norm(), a


def _minimiser(g: Tensor, present: Tensor) -> Tensor:
    # Source k has weight if ν > g_k, that is, if the norm is still below 1 at ν = g_k.
    active = present & (((g[:, None] - g).clamp(min=0) * present).square().sum(1) < 1)
    mean = masked_mean(g, active)
    nu = mean + (1 / active.sum().to(g.dtype) - masked_mean((g - mean).square(), active)).sqrt()
    a = (nu - g) * active
    return a / a.sum()
