"""The ideas that `cmsda_plus` leaves out, each behind an option, for `cmsda-plus-ablations.yaml`.

It runs in one process, uncompiled.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist import losses
from msda_dist.extending import Batch, CmsdaPlus, CmsdaPlusOptions, Outcome, Task
from msda_dist.methods.cmss import CmssOptions, build_manager
from msda_dist.models.layers import Discriminator, Projection


class IdeasOptions(CmsdaPlusOptions):
    contrastive: bool = False
    """CMSDA's contrastive loss, on the source and on confident target images."""
    mixstyle: bool = False
    """After the first pool, mix a source image's channel statistics with a target image's."""
    target_statistics: bool = False
    """BatchNorm's running statistics come from the target alone."""
    curriculum: bool = False
    """CMSS's weighted alignment."""
    distribution_alignment: bool = False
    """Scale predictions, so that the target's class shares approach the sources'."""
    teacher: bool = False
    """Pseudo-labels come from an average of recent weights."""


class Ideas(CmsdaPlus):
    """`cmsda_plus`, and what was tried beside it."""

    name = "ideas"
    Options = IdeasOptions

    def __init__(self, options: IdeasOptions, task: Task) -> None:
        super().__init__(options, task)
        width = self.backbone.width
        self.register_buffer("source_shares", torch.tensor(task.class_shares))
        self.register_buffer("target_shares", torch.tensor(task.class_shares))
        if options.contrastive:
            self.projection = Projection(width, 128)
        if options.curriculum:
            self.discriminator = Discriminator(width, 256)
            self.manager = build_manager(CmssOptions(name="cmss"), task, width)
        if options.teacher:
            # New methods should use `Teacher`. A change here would rerun stored studies' trials.
            student = nn.Sequential(self.backbone, self.classifier)
            self.teacher = copy.deepcopy(student).requires_grad_(False)

    def loss(self, batch: Batch) -> Outcome:
        h_s, h_t = self.source_features(batch), self.backbone(*batch.target.views["strong"])
        pseudo_labels, confident = self.pseudo_labels(batch)
        terms, statistics = self.terms(batch, h_s, h_t, pseudo_labels, confident)
        if self.options.contrastive:
            # An unconfident row has a class of its own, and so no positive.
            own = torch.where(confident > 0, pseudo_labels, -1 - batch.target.slots)
            z, y = self.projection(torch.cat([h_s, h_t])), torch.cat([batch.source.labels, own])
            contrastive, _ = losses.interpolated_contrastive(z, y, y, z.new_ones(len(z)), 0.1)
            terms["contrastive"] = 0.1 * contrastive
        if self.options.curriculum:
            strength = 0.3 * losses.adversarial_ramp(batch.progress)
            w = losses.source_weights(self.manager(*batch.source.views["strong"]))
            w, h_s, h_t = (losses.reverse_gradient(each, strength) for each in (w, h_s, h_t))
            terms["domain"] = losses.domain_loss(*map(self.discriminator, (h_s, h_t)), w)
        return Outcome(terms, statistics)

    def source_features(self, batch: Batch) -> Tensor:
        layers, hooks = list(self.backbone.modules()), []
        if self.options.mixstyle:
            pool, styles = next(each for each in layers if isinstance(each, nn.MaxPool2d)), []
            with torch.no_grad(), pool.register_forward_hook(lambda *call: styles.append(call[2])):
                self.backbone(*batch.target.views["weak"])
            hooks.append(pool.register_forward_hook(lambda *call: restyled(call[2], styles[0])))
        norms = [each for each in layers if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d)]
        for norm in norms if self.options.target_statistics else ():
            norm.momentum = 0
        features = self.backbone(*self.bridged(batch))
        for norm in norms:
            norm.momentum = 0.1
        for hook in hooks:
            hook.remove()
        return features

    def weak_predictions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        h, p = super().weak_predictions(batch)
        if self.options.teacher:
            student = *self.backbone.parameters(), *self.classifier.parameters()
            for average, weight in zip(self.teacher.parameters(), student, strict=True):
                average.lerp_(weight, 0.05)
            h = self.teacher[0](*batch.target.views["weak"])
            p = self.teacher[1](h).softmax(1)
        if self.options.distribution_alignment:
            self.target_shares.lerp_(p.mean(0), 0.05)
            p = F.normalize(p * self.source_shares / self.target_shares, p=1)
        return h, p


def restyled(maps: Tensor, styles: Tensor) -> Tensor:
    """MixStyle, with shares drawn evenly from 0 to 1."""
    styles = styles[torch.arange(len(maps)) % len(styles)]
    own, other = (torch.stack(torch.std_mean(x.detach(), (2, 3))) for x in (maps, styles))
    std, mean = torch.lerp(own, other, torch.rand(len(maps), 1).to(own))[..., None, None]
    return (maps - own[1, ..., None, None]) / (own[0, ..., None, None] + 1e-3) * std + mean
