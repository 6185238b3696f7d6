"""Conditional domain-adversarial training: DANN, with D reading h ⊗ p, where p is the prediction.

    L = CE(C(h_s), y) − mean(w_s · log D(h_s ⊗ p_s)) − mean(w_t · log(1 − D(h_t ⊗ p_t)))

With `entropy_weights` it is CDAN+E: w is 1 + exp(−H(p)), scaled to a mean of 1 on each side.
Neither p nor w carries a gradient. A product of over 4,096 numbers is projected at random.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.data.batch import Batch
from msda_dist.losses import adversarial_ramp, reverse_gradient
from msda_dist.losses.classification import entropy_weights
from msda_dist.losses.groups import global_mean
from msda_dist.methods.base import OneView, Outcome, Task
from msda_dist.methods.dann import FROZEN_DEFAULTS, DannOptions, adversarial_outcome
from msda_dist.models.layers import Discriminator, OuterProduct


class CdanOptions(DannOptions):
    entropy_weights: bool = True
    """Whether images with a sure prediction count more in the domain loss."""


class Cdan(OneView):
    """Features that a discriminator cannot tell apart by domain, even given the predicted class."""

    name = "cdan"
    display_name = "CDAN"
    paper = "Long, Cao, Wang and Jordan, Conditional Adversarial Domain Adaptation, NeurIPS 2018"
    Options = CdanOptions
    options: CdanOptions
    frozen_defaults = FROZEN_DEFAULTS

    def __init__(self, options: CdanOptions, task: Task) -> None:
        super().__init__(options, task)
        self.product = OuterProduct(self.backbone.width, task.classes)
        self.discriminator = Discriminator(self.product.width, options.discriminator_width)

    def loss(self, batch: Batch) -> Outcome:
        source, options = batch.source, self.options
        strength = options.adversarial_weight * adversarial_ramp(batch.progress)

        def discriminate(h: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
            p = logits.detach().softmax(1)
            w = entropy_weights(p) if options.entropy_weights else torch.ones_like(p[:, 0])
            d = self.discriminator(self.product(reverse_gradient(h, strength), p))
            return d, w / global_mean(w)

        h_s, h_t = self.encode(source, batch.target)
        logits = self.classify(h_s)
        d_s, w_s = discriminate(h_s, logits)
        d_t, w_t = discriminate(h_t, self.classify(h_t))
        domain = -(w_s * F.logsigmoid(d_s)).mean() - (w_t * F.logsigmoid(-d_t)).mean()
        return adversarial_outcome(
            logits, source.labels, options.domain_weight * domain, d_s, d_t, strength
        )
