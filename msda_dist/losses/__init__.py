"""The methods' losses as pure functions of tensors, which work in any training loop."""

from msda_dist.losses.adversarial import (
    adversarial_ramp,
    domain_loss,
    reverse_gradient,
    source_weights,
)
from msda_dist.losses.classification import confident_consistency, mixed_cross_entropy
from msda_dist.losses.contrastive import interpolated_contrastive

__all__ = [
    "adversarial_ramp",
    "confident_consistency",
    "domain_loss",
    "interpolated_contrastive",
    "mixed_cross_entropy",
    "reverse_gradient",
    "source_weights",
]
