"""Importance-weighted adversarial nets.

    w = (1 − D₁(h_s)) / its mean over the global batch
    L = CE(C(h_s), y) + Dom₁ + L_wdom₂ + entropy_weight · H(target)

D₁ sees detached features. D₂ has CMSS's weighted loss, behind a reversal of strength λ. The paper
has a fixed source network and a second one for the target; here, as in CMSS's comparison, one
backbone serves both. Its entropy weight is 0.1; ours is 0, to isolate the weighting.
"""

import torch.nn.functional as F
from pydantic import NonNegativeFloat

from msda_dist.collectives import gather_together
from msda_dist.data.batch import Batch
from msda_dist.losses import adversarial_ramp, domain_loss, reverse_gradient, source_weights
from msda_dist.losses.classification import entropy
from msda_dist.losses.statistics import accuracy, discriminator_accuracy, weight_statistics
from msda_dist.methods.base import OneView, Outcome, Task
from msda_dist.methods.dann import FROZEN_DEFAULTS, DannOptions
from msda_dist.models.layers import discriminators


class IwanOptions(DannOptions):
    entropy_weight: NonNegativeFloat = 0
    """The factor on the target's entropy; 0.1 in the paper."""


class Iwan(OneView):
    """DANN, weighting each source image by how much a discriminator takes it for the target."""

    name = "iwan"
    display_name = "IWAN"
    paper = (
        "Zhang, Ding, Li and Ogunbona, Importance Weighted Adversarial Nets for Partial Domain "
        "Adaptation, CVPR 2018"
    )
    Options = IwanOptions
    options: IwanOptions
    frozen_defaults = FROZEN_DEFAULTS

    def __init__(self, options: IwanOptions, task: Task) -> None:
        super().__init__(options, task)
        self.discriminator = discriminators(self.backbone.width, options.discriminator_width, 2)

    def loss(self, batch: Batch) -> Outcome:
        source, options, (first, second) = batch.source, self.options, self.discriminator
        strength = options.adversarial_weight * adversarial_ramp(batch.progress)
        h_s, h_t = self.encode(source, batch.target)

        first_s, first_t = first(h_s.detach()), first(h_t.detach())
        log_weights = F.logsigmoid(-first_s.detach())
        all_log_weights, all_domains = gather_together(log_weights, source.domains)
        all_weights = source_weights(all_log_weights)
        d_s, d_t = (second(reverse_gradient(h, strength)) for h in (h_s, h_t))

        logits = self.classify(h_s)
        losses = {
            "classification": F.cross_entropy(logits, source.labels),
            "weighting": options.domain_weight * domain_loss(first_s, first_t),
            "domain": options.domain_weight * domain_loss(d_s, d_t, all_weights[source.slots]),
        }
        if options.entropy_weight:
            losses["entropy"] = options.entropy_weight * entropy(self.classify(h_t))
        statistics = {
            "source_accuracy": accuracy(logits, source.labels),
            "discriminator_accuracy": discriminator_accuracy(d_s, d_t),
            "lambda": strength,
            **weight_statistics(all_weights, all_domains, self.domains),
        }
        return Outcome(losses, statistics)
