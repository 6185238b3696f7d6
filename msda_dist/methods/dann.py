"""Domain-adversarial training.

L = CE(C(h_s), y) + L_dom,   with the features reaching D through a reversal of strength λ
"""

from types import MappingProxyType

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from msda_dist.data.batch import Batch
from msda_dist.losses import adversarial_ramp, domain_loss, reverse_gradient
from msda_dist.losses.statistics import accuracy, discriminator_accuracy
from msda_dist.methods.base import AlignmentOptions, OneView, Outcome, Task
from msda_dist.models.layers import Discriminator

FROZEN_DEFAULTS = MappingProxyType({"adversarial_weight": 0.01})
"""Aligning a frozen backbone's features at full strength costs some 10 points."""


class DannOptions(AlignmentOptions):
    adversarial_weight: NonNegativeFloat = 1
    """The ceiling of λ, the strength of the reversed gradient."""
    domain_weight: PositiveFloat = 1
    """The factor on the domain loss."""
    discriminator_width: PositiveInt = 1024
    """The width of the discriminator's two hidden layers."""


class Dann(OneView):
    """Features that a discriminator cannot tell apart by domain."""

    name = "dann"
    display_name = "DANN"
    paper = "Ganin et al., Domain-Adversarial Training of Neural Networks, JMLR 2016"
    Options = DannOptions
    options: DannOptions
    frozen_defaults = FROZEN_DEFAULTS

    def __init__(self, options: DannOptions, task: Task) -> None:
        super().__init__(options, task)
        self.discriminator = Discriminator(self.backbone.width, options.discriminator_width)

    def loss(self, batch: Batch) -> Outcome:
        source, options = batch.source, self.options
        strength = options.adversarial_weight * adversarial_ramp(batch.progress)

        h_s, h_t = self.encode(source, batch.target)
        logits = self.classify(h_s)
        d_s = self.discriminator(reverse_gradient(h_s, strength))
        d_t = self.discriminator(reverse_gradient(h_t, strength))
        return adversarial_outcome(
            logits, source.labels, options.domain_weight * domain_loss(d_s, d_t), d_s, d_t, strength
        )


def adversarial_outcome(
    logits: Tensor, labels: Tensor, domain: Tensor, d_s: Tensor, d_t: Tensor, strength: Tensor
) -> Outcome:
    """The terms and statistics of a method with one discriminator. `domain` is weighted already."""
    return Outcome(
        {"classification": F.cross_entropy(logits, labels), "domain": domain},
        {
            "source_accuracy": accuracy(logits, labels),
            "discriminator_accuracy": discriminator_accuracy(d_s, d_t),
            "lambda": strength,
        },
    )
