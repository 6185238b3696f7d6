"""Maximum classifier discrepancy. `dis` is how much two heads disagree on the target.

    A  everything minimises   CE₁ + CE₂
    B  the heads minimise     CE₁ + CE₂ − dis
    C  the backbone minimises dis, several times over

The heads are linear, where the paper's have hidden layers.
"""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from msda_dist.data.batch import Batch, LabelledStream
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.discrepancy import disagreement
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import OneView, OneViewOptions, Outcome, Phase, Task
from msda_dist.models.heads import ExpertsHead, Head
from msda_dist.models.layers import Experts


class McdOptions(OneViewOptions):
    backbone_updates: int = Field(default=4, ge=1, le=64)
    """How often phase C runs in each step."""
    discrepancy_weight: NonNegativeFloat = 1
    """The factor on the heads' disagreement."""


class Mcd(OneView):
    """Two heads learn to disagree on the target, and the backbone to make them agree."""

    name = "mcd"
    display_name = "MCD"
    paper = (
        "Saito, Watanabe, Ushiku and Harada, Maximum Classifier Discrepancy for Unsupervised "
        "Domain Adaptation, CVPR 2018"
    )
    Options = McdOptions
    options: McdOptions
    classifier: Experts

    def _describe_head(self, task: Task) -> Head:
        return ExpertsHead(count=2)

    def phases(self) -> list[Phase]:
        agree = [Phase(self.agree, ("backbone",))] * self.options.backbone_updates
        return [Phase(self.loss), Phase(self.disagree, ("heads",)), *agree]

    def loss(self, batch: Batch) -> Outcome:
        source = batch.source
        (h_s,) = self.encode(source)
        return Outcome(
            {"classification": self.on_sources(h_s, source)},
            {"source_accuracy": accuracy(self.classify(h_s), source.labels)},
        )

    def disagree(self, batch: Batch) -> Outcome:
        with torch.no_grad():
            h_s, h_t = self.encode(batch.source, batch.target)
        return Outcome({"heads": self.on_sources(h_s, batch.source) - self.discrepancy(h_t)}, {})

    def agree(self, batch: Batch) -> Outcome:
        return Outcome({"discrepancy": self.discrepancy(*self.encode(batch.target))}, {})

    def on_sources(self, h_s: Tensor, source: LabelledStream) -> Tensor:
        return 2 * cross_entropies(self.classifier.per_head(h_s), source.labels).mean()

    def discrepancy(self, h_t: Tensor) -> Tensor:
        logits = self.classifier.per_head(h_t)
        return self.options.discrepancy_weight * disagreement(logits[:, 0::2], logits[:, 1::2])
