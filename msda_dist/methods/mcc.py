"""Minimum class confusion. p is a target image's prediction at the temperature T.

    M = Σ (1 + exp(−H(p))) · p pᵀ over the global target batch, each row then scaled to a sum of 1
    L = CE(C(h_s), y) + confusion_weight · (the sum of M off its diagonal) / classes

The entropy H carries no gradient.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat

from msda_dist.collectives import gather
from msda_dist.data.batch import Batch
from msda_dist.losses.classification import entropy_weights
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import AlignmentOptions, OneView, Outcome


class MccOptions(AlignmentOptions):
    temperature: PositiveFloat = 2.5
    """T, which softens the target's predictions."""
    confusion_weight: NonNegativeFloat = 1
    """The factor on the class confusion."""


class Mcc(OneView):
    """No two classes are often predicted together on the target."""

    name = "mcc"
    display_name = "MCC"
    paper = (
        "Jin, Wang, Long and Wang, Minimum Class Confusion for Versatile Domain Adaptation, "
        "ECCV 2020"
    )
    Options = MccOptions
    options: MccOptions

    def loss(self, batch: Batch) -> Outcome:
        source, options = batch.source, self.options
        logits, on_target = map(self.classify, self.encode(source, batch.target))
        p = gather(on_target / options.temperature).softmax(1)
        confusion = (entropy_weights(p)[:, None] * p).T @ p
        diagonal = confusion.diagonal() / confusion.sum(1).clamp(min=torch.finfo(p.dtype).eps)
        return Outcome(
            {
                "classification": F.cross_entropy(logits, source.labels),
                "confusion": options.confusion_weight * (1 - diagonal.mean()),
            },
            {"source_accuracy": accuracy(logits, source.labels)},
        )
