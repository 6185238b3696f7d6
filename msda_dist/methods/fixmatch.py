"""FixMatch, with the sources as its labelled images and the target as its unlabelled ones.

    L = CE(C(h_s), y) + consistency_weight · mean([max p_weak > τ] · CE(strong view, argmax p_weak))

The authors put all views through one pass, and predict with an average of past weights. Here each
view has its own pass, as in CMSDA, and the last weights predict.
"""

from types import MappingProxyType

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat

from msda_dist.data.batch import Batch, Needs, ViewName
from msda_dist.losses import confident_consistency
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import Method, MethodOptions, Outcome, Task
from msda_dist.settings import Fraction


class FixMatchOptions(MethodOptions):
    views: ViewName = "weak"
    """The augmentation of the source: `weak` or `strong`. The target has both."""
    threshold: Fraction = 0.95
    """τ: a pseudo-label counts when its probability is above this."""
    consistency_weight: NonNegativeFloat = 1
    """The factor on the target's loss."""


class FixMatch(Method):
    """A target image's strong view learns the class of its weak view, where that is confident."""

    name = "fixmatch"
    display_name = "FixMatch"
    paper = (
        "Sohn et al., FixMatch: Simplifying Semi-Supervised Learning with Consistency and "
        "Confidence, NeurIPS 2020"
    )
    Options = FixMatchOptions
    options: FixMatchOptions
    frozen_defaults = MappingProxyType({"consistency_weight": 0.03})

    def __init__(self, options: FixMatchOptions, task: Task) -> None:
        super().__init__(options, task)
        self.needs = Needs(source=(options.views,), target=("weak", "strong"))

    def loss(self, batch: Batch) -> Outcome:
        source, target, options = batch.source, batch.target, self.options
        features = self.features("separate", source.views[options.views], target.views["strong"])
        logits, strong = map(self.classify, features)
        with torch.no_grad():
            weak = self.classify(self.backbone(*target.views["weak"]))
        consistency, confident_share = confident_consistency(strong, weak, options.threshold)
        return Outcome(
            {
                "classification": F.cross_entropy(logits, source.labels),
                "consistency": options.consistency_weight * consistency,
            },
            {
                "source_accuracy": accuracy(logits, source.labels),
                "confident_share": confident_share,
            },
        )
