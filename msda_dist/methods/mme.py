"""Minimax entropy, with a cosine classifier C.

    L = CE(C(h_s), y) − entropy_weight · H(C(GRL(h_t)))

So C raises the target's entropy, and the backbone lowers it. The paper has a few target labels,
and two updates in each step. Here there are none, and one.
"""

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat

from msda_dist.data.batch import Batch
from msda_dist.losses import reverse_gradient
from msda_dist.losses.classification import entropy
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import AlignmentOptions, OneView, Outcome, Task
from msda_dist.models.heads import CosineHead, Head


class MmeOptions(AlignmentOptions):
    entropy_weight: NonNegativeFloat = 0.1
    """The factor on the target's entropy."""
    temperature: PositiveFloat = 0.05
    """The divisor of the cosine classifier's logits."""


class Mme(OneView):
    """The classifier moves towards the target, and the features gather round it."""

    name = "mme"
    display_name = "MME"
    paper = (
        "Saito, Kim, Sclaroff, Darrell and Saenko, Semi-supervised Domain Adaptation via Minimax "
        "Entropy, ICCV 2019"
    )
    Options = MmeOptions
    options: MmeOptions

    def _describe_head(self, task: Task) -> Head:
        return CosineHead(temperature=self.options.temperature)

    def loss(self, batch: Batch) -> Outcome:
        source = batch.source
        h_s, h_t = self.encode(source, batch.target)
        logits = self.classify(h_s)
        target_entropy = entropy(self.classify(reverse_gradient(h_t, 1)))
        return Outcome(
            {
                "classification": F.cross_entropy(logits, source.labels),
                "entropy": -self.options.entropy_weight * target_entropy,
            },
            {"source_accuracy": accuracy(logits, source.labels)},
        )
