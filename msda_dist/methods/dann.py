"""Domain-adversarial training.

L = CE(C(h_s), y) + L_dom,   with the features reaching D through a reversal of strength λ
"""

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from msda_dist.data.batch import Batch, Needs, ViewName
from msda_dist.losses import adversarial_ramp, domain_loss, reverse_gradient
from msda_dist.methods.base import Method, MethodOptions, Outcome, Passes, Task, accuracy
from msda_dist.models.heads import Discriminator


class DannOptions(MethodOptions):
    adversarial_weight: NonNegativeFloat = 1
    """The ceiling of λ, the strength of the reversed gradient."""
    domain_weight: PositiveFloat = 1
    """The factor on the domain loss."""
    discriminator_width: PositiveInt = 1024
    """The width of the discriminator's two hidden layers."""
    views: ViewName = "weak"
    """The augmentation of source and target: `weak` or `strong`."""
    passes: Passes = "separate"
    """Whether source and target go through the backbone in `separate` passes or a `shared` one."""


class Dann(Method):
    """Features that a discriminator cannot tell apart by domain."""

    name = "dann"
    paper = "Ganin et al., Domain-Adversarial Training of Neural Networks, JMLR 2016"
    Options = DannOptions

    def __init__(self, options: DannOptions, task: Task) -> None:
        super().__init__(options, task)
        self.options = options
        self.needs = Needs(source=(options.views,), target=(options.views,))
        self.discriminator = Discriminator(self.backbone.width, options.discriminator_width)

    def loss(self, batch: Batch) -> Outcome:
        source, target, options = batch.source, batch.target, self.options
        x_s, x_t = source.views[options.views], target.views[options.views]
        strength = options.adversarial_weight * adversarial_ramp(batch.progress)

        h_s, h_t = self.features(options.passes, x_s, x_t)
        logits = self.classify(h_s)
        d_s = self.discriminator(reverse_gradient(h_s, strength))
        d_t = self.discriminator(reverse_gradient(h_t, strength))
        return Outcome(
            {
                "classification": F.cross_entropy(logits, source.labels),
                "domain": options.domain_weight * domain_loss(d_s, d_t),
            },
            {
                "source_accuracy": accuracy(logits, source.labels),
                "discriminator_accuracy": discriminator_accuracy(d_s, d_t),
                "lambda": strength,
            },
        )


def discriminator_accuracy(source: Tensor, target: Tensor) -> Tensor:
    """0.5 when the two cannot be told apart, whatever the batch sizes."""
    return ((source > 0).to(source.dtype).mean() + (target <= 0).to(target.dtype).mean()) / 2
