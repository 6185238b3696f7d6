"""What a method is: a loss, written as if for one device.

It never calls `backward`, an optimiser, autocast or `.item()`. Each loss and statistic is a plain
mean over the batch's rows, or a function of tensors that went through `gather` or `global_sum`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from msda_dist.data.batch import Batch, Needs, View
from msda_dist.models.backbone import Backbone
from msda_dist.models.building import build_backbone
from msda_dist.models.settings import ModelSettings
from msda_dist.settings import Settings

Passes = Literal["separate", "shared"]


class MethodOptions(Settings):
    name: str
    """The method. Its options sit beside it."""


@dataclass(frozen=True)
class Task:
    """What a method is built for."""

    classes: int
    domains: tuple[str, ...]
    """The labelled domains, in the order of the batch's domain numbers."""
    height_width: tuple[int, int]
    model: ModelSettings


class Outcome(NamedTuple):
    losses: dict[str, Tensor]
    """Already weighted: their sum is minimised."""
    statistics: dict[str, Tensor]


class Phase(NamedTuple):
    """One backward pass and update. Parameter groups that it does not name stay as they are."""

    loss: Callable[[Batch], Outcome]
    groups: tuple[str, ...] | None = None


class Method(nn.Module):
    name: ClassVar[str]
    paper: ClassVar[str]
    Options: ClassVar[type[MethodOptions]]
    trains_on_target_labels: ClassVar[bool] = False

    needs: Needs
    backbone: Backbone
    classifier: nn.Module
    inference_parts: tuple[str, ...] = ("backbone", "classifier")
    """The children that `classify` uses; the final model keeps these alone."""

    def __init__(self, options: MethodOptions, task: Task) -> None:
        super().__init__()
        model = task.model
        self.backbone = build_backbone(
            model.backbone, model.pretrained, task.height_width, model.trainable_blocks
        )
        self.classifier = nn.Linear(self.backbone.width, task.classes)

    def loss(self, batch: Batch) -> Outcome:
        raise NotImplementedError

    def phases(self) -> list[Phase]:
        return [Phase(self.loss)]

    def classify(self, features: Tensor) -> Tensor:
        """Logits [rows, classes]."""
        return self.classifier(features)

    def scores(self, images: Tensor) -> dict[str, Tensor]:
        """The method's own numbers [rows] about each image, for snapshots."""
        return {}

    def concerns(self, statistics: Mapping[str, float]) -> dict[str, str]:
        """Warnings, by name, that a step's statistics call for."""
        return {}

    def group_of(self, child: str) -> str:
        """The parameter group of a child module: a key of `optim.rates`."""
        return child if child in ("backbone", "discriminator", "manager") else "heads"

    def features(self, passes: Passes, *views: View) -> list[Tensor]:
        """Views that share a pass share its BatchNorm statistics."""
        if passes == "separate":
            return [self.backbone(*view) for view in views]
        images, keys = torch.cat([v.images for v in views]), torch.cat([v.keys for v in views])
        return list(self.backbone(images, keys).split([len(view.keys) for view in views]))


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).to(logits.dtype).mean()
