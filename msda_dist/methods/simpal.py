"""Self-supervised implicit alignment. Several heads on one neck all learn every label.

After a warm start on the sources, each step also has an update on target images on whose class all
heads agreed in the latest survey. The paper presents those in order of their margin. The data's
order is not a method's to change, so each round starts with the more confident half, and admits
the rest in order; the others count as 0 in the mean. Our neck has two layers, and the warm start
has a fixed length.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from msda_dist.data.batch import Batch
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import OneView, OneViewOptions, Outcome, Phase, Task
from msda_dist.models.heads import Head, NeckHead
from msda_dist.models.layers import Experts, mixture
from msda_dist.models.memory import PseudoLabels, Rounds


class SimpalOptions(OneViewOptions):
    warm_start: float = Field(default=0.5, ge=0, lt=1)
    """The share of the run that trains on the sources alone."""
    rounds: int = Field(default=3, ge=1, le=1000)
    """How often the target is labelled afresh."""


class Simpal(OneView):
    """Self-training on the target images on which several heads agree."""

    name = "simpal"
    display_name = "SImpAl"
    paper = (
        "Venkat, Kundu, Singh, Revanur and Babu, Your Classifier can Secretly Suffice "
        "Multi-Source Domain Adaptation, NeurIPS 2020"
    )
    Options = SimpalOptions
    neck: nn.Module
    classifier: Experts

    def __init__(self, options: SimpalOptions, task: Task) -> None:
        super().__init__(options, task)
        self.pseudo_labels = PseudoLabels(task.target_ids)
        self.rounds = Rounds(options.warm_start, options.rounds)
        self.surveys, self.adapts_from = self.rounds.starts, self.rounds.warm_start

    def _describe_head(self, task: Task) -> Head:
        return NeckHead(count=max(2, len(task.domains)))

    def phases(self) -> list[Phase]:
        return [Phase(self.loss), Phase(self.self_train, when=self.rounds.have_begun)]

    def loss(self, batch: Batch) -> Outcome:
        logits, labels = self._heads(*self.encode(batch.source)), batch.source.labels
        return Outcome(
            {"classification": cross_entropies(logits, labels).mean()},
            {"source_accuracy": accuracy(mixture(logits), labels)},
        )

    def self_train(self, batch: Batch) -> Outcome:
        admitted = (1 + self.rounds.position(batch.progress)) / 2
        labels, kept = self.pseudo_labels(batch.target.ids, admitted)
        errors = cross_entropies(self._heads(*self.encode(batch.target)), labels)
        return Outcome(
            {"self_training": (errors * kept).mean()},
            {"pseudo_labelled_share": kept.to(errors.dtype).mean()},
        )

    def survey(self, images: Tensor) -> dict[str, Tensor]:
        best, classes = torch.topk(self._heads(self.backbone(images)), 2)
        return {
            "labels": classes[:, 0, 0],
            "confidences": (best[..., 0] - best[..., 1]).mean(1),
            "kept": (classes[..., 0] == classes[:, :1, 0]).all(1),
        }

    def remember(self, ids: Tensor, found: dict[str, Tensor]) -> None:
        self.pseudo_labels.replace(ids, **found)

    def _heads(self, features: Tensor) -> Tensor:
        return self.classifier.per_head(self.neck(features))
