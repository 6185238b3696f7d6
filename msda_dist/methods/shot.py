"""Source hypothesis transfer. The classifier stays as the sources left it, and the backbone learns

    L = mean H(p) − H(mean p) + pseudo_label_weight · CE(p, ŷ)

on the target alone. Each round, ŷ is the class of the nearest centroid by cosine: first of those
weighted by p, and then of those that this assignment gives.

From a stored model it reads no source. Otherwise it first trains on the sources, with smoothed
labels. The paper's bottleneck and weight normalisation are left out, so any model can start it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from msda_dist.data.batch import Batch, Needs
from msda_dist.losses.classification import entropy
from msda_dist.losses.groups import global_mean
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import OneView, OneViewOptions, Outcome, Phase, Task
from msda_dist.models.heads import Head, LinearHead
from msda_dist.models.memory import PseudoLabels, Rounds
from msda_dist.settings import Values

_SMOOTHING, _MIN_SHARE = 0.1, 1e-5


class ShotOptions(OneViewOptions):
    warm_start: float = Field(default=0.5, gt=0, lt=1)
    """The share of the run that trains on the sources. From a stored model there is none."""
    rounds: PositiveInt = 5
    """How often the target is labelled anew."""
    pseudo_label_weight: NonNegativeFloat = 0.3
    """The factor on the cross-entropy with the centroids' labels."""


class Shot(OneView):
    """Confident and diverse predictions on the target, under the sources' classifier."""

    name = "shot"
    display_name = "SHOT"
    paper = (
        "Liang, Hu and Feng, Do We Really Need to Access the Source Data? Source Hypothesis "
        "Transfer for Unsupervised Domain Adaptation, ICML 2020"
    )
    Options = ShotOptions
    options: ShotOptions

    @classmethod
    def defaults_without_sources(cls, classes: Sequence[str]) -> Values:
        return {"data.classes": list(classes)}

    def __init__(self, options: ShotOptions, task: Task) -> None:
        super().__init__(options, task)
        self.needs = Needs(source=(self.view,) if task.domains else (), target=(self.view,))
        self.pseudo_labels = PseudoLabels(task.target_ids)
        self.rounds = Rounds(options.warm_start if task.domains else 0, options.rounds)
        self.surveys, self.adapts_from = self.rounds.starts, self.rounds.warm_start

    def _describe_head(self, task: Task) -> Head:
        return task.start.head if task.start else LinearHead()

    def phases(self) -> list[Phase]:
        begun = self.rounds.have_begun
        on_sources = Phase(self.loss, ("backbone", "heads"), lambda p: not begun(p))
        on_target = Phase(self.adapt, ("backbone",), begun)
        return [on_sources, on_target] if self.domains else [on_target]

    def loss(self, batch: Batch) -> Outcome:
        logits, labels = self.classify(*self.encode(batch.source)), batch.source.labels
        return Outcome(
            {"classification": F.cross_entropy(logits, labels, label_smoothing=_SMOOTHING)},
            {"source_accuracy": accuracy(logits, labels)},
        )

    def adapt(self, batch: Batch) -> Outcome:
        logits = self.classify(*self.encode(batch.target))
        shares, (labels, _) = global_mean(logits.softmax(1)), self.pseudo_labels(batch.target.ids)
        losses = {
            "entropy": entropy(logits),
            "diversity": (shares * (shares + _MIN_SHARE).log()).sum(),
            "self_training": self.options.pseudo_label_weight * F.cross_entropy(logits, labels),
        }
        return Outcome(losses, {"agreement_with_centroids": accuracy(logits, labels)})

    def survey(self, images: Tensor) -> dict[str, Tensor]:
        logits, features = self.predict(images)
        return {"probabilities": logits.softmax(1), "features": F.normalize(features)}

    def remember(self, ids: Tensor, found: dict[str, Tensor]) -> None:
        features, members = found["features"], found["probabilities"]
        is_used = F.one_hot(members.argmax(1), members.shape[1]).any(0)
        for _ in range(2):
            cosines = features @ F.normalize(members.T @ features).T
            max_cosines, labels = cosines.masked_fill(~is_used, -torch.inf).max(1)
            members = F.one_hot(labels, members.shape[1]).to(features)
        self.pseudo_labels.replace(
            ids, labels, max_cosines, torch.ones_like(labels, dtype=torch.bool)
        )
