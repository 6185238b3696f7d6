"""What a method is: a loss, written as if for one device.

It never calls `backward`, an optimiser, autocast or `.item()`. Each loss and statistic is a plain
mean over the batch's rows, or a function of tensors that went through `gather` or `global_sum`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from msda_dist.data.batch import Batch, LabelledStream, Needs, Stream, View, ViewName
from msda_dist.errors import InputError
from msda_dist.models.backbone import Backbone
from msda_dist.models.domain_passes import DomainPasses
from msda_dist.models.heads import Head, LinearHead
from msda_dist.models.lora import add_lora
from msda_dist.models.network import Architecture, build_parts
from msda_dist.models.settings import ModelSettings
from msda_dist.settings import Settings, Values, updated

Passes = Literal["separate", "shared", "per_domain"]


class MethodOptions(Settings):
    name: str
    """The method: a built-in name, `FILE.py`, `MODULE:CLASS`, or an entry point's name."""


@dataclass(frozen=True)
class Task:
    """What a method is built for."""

    classes: int
    domains: tuple[str, ...]
    """The labelled domains, in the order of the batch's domain numbers."""
    height_width: tuple[int, int]
    model: ModelSettings
    target_ids: range = range(0)
    """A range that holds the id of every target image."""
    class_shares: tuple[float, ...] = ()
    """The classes' shares of the labelled images, or nothing when a stored model is rebuilt."""
    start: Architecture | None = None
    """The architecture of a stored model that is being rebuilt, or that the run starts from."""


class Outcome(NamedTuple):
    losses: dict[str, Tensor]
    """The weighted terms, whose sum is minimised."""
    statistics: dict[str, Tensor]


class Phase(NamedTuple):
    """One backward pass and update. Parameter groups that it does not name stay as they are."""

    loss: Callable[[Batch], Outcome]
    groups: tuple[str, ...] | None = None
    when: Callable[[float], bool] = lambda progress: True
    """Whether a step has this phase, from the fraction of training done."""


class Method(nn.Module):
    name: ClassVar[str]
    display_name: ClassVar[str] = ""
    """How a paper's table writes the name of a built-in method."""
    paper: ClassVar[str] = ""
    Options: ClassVar[type[MethodOptions]] = MethodOptions
    trains_on_target_labels: ClassVar[bool] = False
    needs_domain_ids: ClassVar[bool] = False
    """Whether the method compares sources, and so needs two or more."""
    conflicts: ClassVar[Mapping[tuple[str, object], str]] = {}
    """Config keys and values that cannot work with it, and why. A run refuses them at its start."""
    frozen_defaults: ClassVar[Mapping[str, object]] = {}
    """The options of a built-in method that have another default under `model.frozen`."""
    double_backward: ClassVar[bool] = False
    """Whether a loss holds a gradient, as `gradient_penalty` does."""
    source: ClassVar[bytes | None] = None
    """The file of a method from outside this package, as it was loaded."""

    options: Any
    """The `method` section of the config, as an instance of `Options`."""
    needs: Needs
    backbone: Backbone
    classifier: nn.Module
    inference_parts: tuple[str, ...] = ("backbone", "classifier")
    """The children that `predict` uses; the final model keeps these alone."""
    surveys: Sequence[float] = ()
    """The fractions of training at which the whole target passes through `survey`."""
    adapts_from: float = 0
    """The fraction of training that is a warm start on the sources alone."""

    def __init__(self, options: MethodOptions, task: Task) -> None:
        super().__init__()
        model, start = task.model, task.start
        self.options = options
        self.architecture_ = Architecture(
            backbone=model.backbone,
            adapter=bool(model.frozen),
            head=self._describe_head(task),
            classes=task.classes,
            height_width=task.height_width,
            tower=start.tower if start and start.backbone == model.backbone else None,
        )
        """What the model is built from. The underscore leaves the plain name to subclasses."""
        self.ghost_groups_ = 1
        """How many ghost groups this rank's rows of a pass are."""
        self.domain_passes_: DomainPasses | None = None
        """The run sets it, if its batches allow a pass for each source."""
        parts = build_parts(self.architecture_, model.pretrained, model.trainable_blocks)
        for name, part in parts.items():
            self.add_module(name, part)
        if model.lora:
            add_lora(self.backbone, model.lora)
        self.architecture_ = updated(self.architecture_, {"tower": self.backbone.tower})
        if more := [n for n in parts if n not in (*Method.inference_parts, *self.inference_parts)]:
            self.inference_parts = (*self.inference_parts, *more)

    @classmethod
    def defaults_without_sources(cls, classes: Sequence[str]) -> Values:
        """A method that can adapt a stored model with no source returns the keys that do so."""
        return {}

    def _describe_head(self, task: Task) -> Head:
        return LinearHead()

    def loss(self, batch: Batch) -> Outcome:
        raise NotImplementedError

    def phases(self) -> list[Phase]:
        return [Phase(self.loss)]

    def after_step(self, batch: Batch) -> None:
        """Every rank calls this after a step's last update, without gradient, and uncompiled.

        It may read and change any weight or buffer, in the same way on every rank.
        """

    def classify(self, features: Tensor) -> Tensor:
        """Logits [rows, classes]."""
        return self.architecture_.head.classify(self, features)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and features [rows, width]. No row may depend on another."""
        features = self.backbone(images)
        return self.classify(features), self.architecture_.head.embed(self, features)

    def survey(self, images: Tensor) -> dict[str, Tensor]:
        """A few numbers [rows] about target images, in evaluation mode and without augmentation."""
        raise NotImplementedError

    def remember(self, ids: Tensor, found: dict[str, Tensor]) -> None:
        """Keep in buffers what `survey` found of the whole target. Every rank gets all of it."""
        raise NotImplementedError

    def scores(self, images: Tensor) -> dict[str, Tensor]:
        """The method's own numbers [rows] about each image, for snapshots."""
        return {}

    def concerns(self, statistics: Mapping[str, float]) -> dict[str, str]:
        """Warnings, by name, that a step's statistics call for."""
        return {}

    def group_of(self, child: str) -> str:
        """The parameter group of a child module: its rate is `optim.rates.GROUP`, or else 1."""
        return child if child in ("backbone", "discriminator", "manager") else "heads"

    def features(
        self, passes: Passes, *views: View, of_source: Collection[int] = (0,)
    ) -> list[Tensor]:
        """Views that share a pass share its BatchNorm statistics.

        `of_source` has the places of the source's views, which `per_domain` passes split.
        """
        if passes != "shared":
            split = of_source if passes == "per_domain" else ()
            return [
                self._by_domain(view) if place in split else self.backbone(*view)
                for place, view in enumerate(views)
            ]
        # A ghost group takes its own rows of every view, as a rank would.
        groups = self.ghost_groups_
        images = _interleaved([view.images for view in views], groups)
        keys = _interleaved([view.keys for view in views], groups)
        features = self.backbone(images, keys).unflatten(0, (groups, -1))
        sizes = [len(view.keys) // groups for view in views]
        return [each.flatten(0, 1) for each in features.split(sizes, 1)]

    def _by_domain(self, view: View) -> Tensor:
        if self.domain_passes_ is None:
            raise InputError(
                f"{self.name} gives each source its own pass. Set data.sampling=equal, with two "
                "images or more of each source in every group of BatchNorm."
            )
        return self.domain_passes_(self.backbone, *view)


def _interleaved(tensors: list[Tensor], groups: int) -> Tensor:
    pieces = [each.chunk(groups) for each in tensors]
    return torch.cat([chunks[group] for group in range(groups) for chunks in pieces])


class OneViewOptions(MethodOptions):
    views: ViewName = "weak"
    """The augmentation of source and target: `weak` or `strong`."""


class AlignmentOptions(OneViewOptions):
    passes: Passes = "separate"
    """Source and target go through the backbone in `separate` passes or a `shared` one. With
    `per_domain`, each source has its own too."""


class PerDomainOptions(AlignmentOptions):
    passes: Passes = "per_domain"
    """`per_domain` as the authors have it, or `separate` or `shared` as in `dann`."""


class OneView(Method):
    """A method that takes the same one view of the source and of the target."""

    def __init__(self, options: OneViewOptions, task: Task) -> None:
        super().__init__(options, task)
        self.view, self.domains = options.views, task.domains
        self.passes: Passes = getattr(options, "passes", "separate")
        self.needs = Needs(source=(self.view,), target=(self.view,))

    def encode(self, *streams: Stream) -> list[Tensor]:
        views = (stream.views[self.view] for stream in streams)
        sources = [n for n, stream in enumerate(streams) if isinstance(stream, LabelledStream)]
        return self.features(self.passes, *views, of_source=sources)
