"""Contrastive Multi-Source Domain Adaptation.

    L = L_ce + λ1 · L_iscl + λ2 · L_unsup

L_ce and L_iscl are cross-entropy and a supervised contrastive loss on strongly augmented source
images, mixed across domains. L_unsup teaches a target image's strong view the class of its weak
view, where that is confident. A term whose weight is 0 is left out, with the passes it needs.
"""

from types import MappingProxyType
from typing import Annotated, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from msda_dist.data.augment.mix import Mixing
from msda_dist.data.batch import Batch, Needs
from msda_dist.losses import confident_consistency, interpolated_contrastive, mixed_cross_entropy
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import Method, MethodOptions, Outcome, Passes, Task
from msda_dist.models.heads import Head, LinearHead, ProjectionHead
from msda_dist.models.layers import Projection
from msda_dist.models.memory import Queue
from msda_dist.settings import Added, Fraction


class CmsdaOptions(MethodOptions):
    alpha: PositiveFloat = 0.4
    """α: the shares of a mix are drawn from Beta(α, α)."""
    temperature: PositiveFloat = 0.1
    """T, of the contrastive loss."""
    threshold: Fraction = 0.95
    """τ: a pseudo-label counts when its probability is above this."""
    contrastive_weight: NonNegativeFloat = 0.1
    """λ1, the factor on the contrastive loss."""
    consistency_weight: NonNegativeFloat = 1
    """λ2, the factor on the target's loss."""
    projection_size: PositiveInt = 128
    """The width of the contrastive embedding z."""
    contrastive_groups: PositiveInt | None = None
    """An ablation: contrast within this many shares of the batch, as unconnected ranks would."""
    contrastive_queue: Annotated[NonNegativeInt, Added(before=0)] = 0
    """Also contrast with this many embeddings from the latest steps, such as 1024."""
    mix: Literal["mixup", "cutmix", "none"] = "mixup"
    """How source images are mixed: `mixup`, `cutmix` or `none`."""
    dominant: Annotated[Literal["own", "either"], Added(before="either")] = "own"
    """Which image has a row's larger share: its `own`, or `either`. With `either`, half of the rows
    have a positive that is mostly the same image."""
    classify_on: Literal["features", "projection"] = "features"
    """The classifier reads the `features` h or, as in the paper's ablation, the `projection` z."""
    passes: Passes = "separate"
    """`separate`, `shared` or `per_domain`, as in `dann`."""


class Cmsda(Method):
    """Contrastive learning on mixed sources, and self-training on confident target images."""

    name = "cmsda"
    display_name = "CMSDA"
    paper = (
        "Scalbert, Vakalopoulou and Couzinié-Devy, Multi-Source Domain Adaptation via Supervised "
        "Contrastive Learning and Confident Consistency Regularization, BMVC 2021"
    )
    Options = CmsdaOptions
    options: CmsdaOptions
    # On frozen features, self-training at full weight gives the hard classes to the easy ones.
    frozen_defaults = MappingProxyType({"consistency_weight": 0.03, "mix": "none"})

    def __init__(self, options: CmsdaOptions, task: Task) -> None:
        super().__init__(options, task)
        primary_dominates = options.dominant == "own"
        self.needs = Needs(
            source=("strong",),
            target=("weak", "strong") if options.consistency_weight else (),
            mixing=None
            if options.mix == "none"
            else Mixing(options.mix, options.alpha, primary_dominates),
        )
        if options.contrastive_weight and options.classify_on == "features":
            self.projection = Projection(self.backbone.width, options.projection_size)
        self.queue_: Queue | None = None  # The underscore leaves the plain name to subclasses.
        if options.contrastive_weight and options.contrastive_queue:
            row = {"z": torch.zeros(options.projection_size), "labels": torch.tensor(0)}
            self.queue_ = Queue(options.contrastive_queue, **row)

    def _describe_head(self, task: Task) -> Head:
        if self.options.classify_on == "projection":
            return ProjectionHead(width=self.options.projection_size)
        return LinearHead()

    def loss(self, batch: Batch) -> Outcome:
        strong = [side.views["strong"] for side in (batch.source, batch.target) if side.views]
        return self.terms(batch, *self.features(self.options.passes, *strong))

    def terms(self, batch: Batch, h_s: Tensor, h_t: Tensor | None = None) -> Outcome:
        """The losses, given the strong views' features. Without L_unsup, the target has none."""
        source, target, options = batch.source, batch.target, self.options
        mixed_labels = source.labels, source.partner_labels, source.shares
        logits = self.classify(h_s)
        dominant = torch.where(source.shares >= 0.5, source.labels, source.partner_labels)
        losses = {"classification": mixed_cross_entropy(logits, *mixed_labels)}
        statistics = {"source_accuracy": accuracy(logits, dominant)}

        if options.contrastive_weight:
            z = self.projection(h_s)
            contrastive, statistics["share_with_positive"] = interpolated_contrastive(
                z,
                *mixed_labels,
                options.temperature,
                options.contrastive_groups or 1,
                images=source.slots + (source.shares < 0.5),  # A row's partner is the next slot.
                queued=self.queue_.read() if self.queue_ is not None else None,
            )
            if self.queue_ is not None:
                self.queue_.push(z=z, labels=dominant)
            losses["contrastive"] = options.contrastive_weight * contrastive

        if h_t is not None:
            with torch.no_grad():
                weak_logits = self.classify(self.backbone(*target.views["weak"]))
            consistency, statistics["confident_share"] = confident_consistency(
                self.classify(h_t), weak_logits, options.threshold
            )
            losses["consistency"] = options.consistency_weight * consistency
        return Outcome(losses, statistics)
