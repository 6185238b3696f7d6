"""Domain adaptive ensemble learning. Source k has a linear expert E_k.

    L_x  = mean_k CE(E_k(weak source k), y)
    L_cr = mean_k |E_k(weak source k), detached − mean_{j≠k} E_j(strong source k)|²
    L_u  = mean([confidence ≥ τ] · CE(mean_k E_k(strong target), pseudo-label))
    L    = L_x + L_cr + consistency_weight · L_u

The E_k give probabilities. A pseudo-label is that of the most confident expert on the weak view.
"""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat

from msda_dist.data.batch import Batch, Needs
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.groups import group_means, select_by_group
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import Method, MethodOptions, Outcome, Task
from msda_dist.models.heads import ExpertsHead, Head
from msda_dist.models.layers import Experts, mixture
from msda_dist.settings import Added, Fraction


class DaelOptions(MethodOptions):
    threshold: Fraction = 0.95
    """τ: a pseudo-label counts when its probability reaches this."""
    consistency_weight: NonNegativeFloat = 0.5
    """The factor on the target's loss."""
    passes: Annotated[Literal["per_domain", "separate"], Added(before="separate")] = "per_domain"
    """Each source has its own passes, as the authors have it. With `separate` they share them."""


class Dael(Method):
    """An expert for each source teaches the others, and the surest teaches all on the target."""

    name = "dael"
    display_name = "DAEL"
    paper = "Zhou, Yang, Qiao and Xiang, Domain Adaptive Ensemble Learning, IEEE TIP 2021"
    Options = DaelOptions
    options: DaelOptions
    needs_domain_ids = True
    classifier: Experts

    def __init__(self, options: DaelOptions, task: Task) -> None:
        super().__init__(options, task)
        self.count = len(task.domains)
        self.needs = Needs(source=("weak", "strong"), target=("weak", "strong"))

    def _describe_head(self, task: Task) -> Head:
        return ExpertsHead(count=len(task.domains))

    def loss(self, batch: Batch) -> Outcome:
        source, target, options = batch.source, batch.target, self.options
        views = source.views["weak"], source.views["strong"], target.views["strong"]
        features = self.features(options.passes, *views, of_source=(0, 1))
        weak, strong, on_target = map(self.classifier.per_head, features)
        with torch.no_grad():
            teachers = self.classifier.per_head(self.backbone(*target.views["weak"])).softmax(2)
            confidence, pseudo_labels = teachers.amax(1).max(1)

        expert, learners = select_by_group(weak, source.domains), strong.softmax(2)
        others = (learners.sum(1) - select_by_group(learners, source.domains)) / (self.count - 1)
        gaps = (expert.detach().softmax(1) - others).square().sum(1)
        errors = torch.stack([cross_entropies(expert, source.labels), gaps], 1)
        by_source = group_means(errors, source.domains, self.count).mean()

        confident = (confidence >= options.threshold).to(confidence.dtype)
        consistency = confident * F.nll_loss(mixture(on_target), pseudo_labels, reduction="none")
        return Outcome(
            {
                "classification": by_source[0],
                "collaboration": by_source[1],
                "consistency": options.consistency_weight * consistency.mean(),
            },
            {
                "source_accuracy": accuracy(expert, source.labels),
                "confident_share": confident.mean(),
            },
        )
