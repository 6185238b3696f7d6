"""Multi-source domain adversarial networks. Source k has a cross-entropy c_k, and a discriminator
against the target with the loss d_k, behind a reversal.

    soft   L = logsumexp_k(γ · (c_k + μ · d_k)) / γ
    hard   L = max_k c_k + μ · min_k d_k

μ does not scale the discriminators' own gradient, or under SGD they would not learn.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from msda_dist.data.batch import Batch
from msda_dist.losses import reverse_gradient
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.groups import global_mean, group_means, masked_mean, select_by_group
from msda_dist.losses.statistics import accuracy, source_shares
from msda_dist.methods.base import AlignmentOptions, OneView, Outcome, Task
from msda_dist.models.layers import discriminator_logits, discriminators


class PerSourceOptions(AlignmentOptions):
    domain_weight: NonNegativeFloat = 0.01
    """μ, the factor on the domain loss."""
    discriminator_width: PositiveInt = 1024
    """The width of a discriminator's two hidden layers."""


class PerSourceAdversaries(OneView):
    """The base of MDAN and DARN, which differ in how they `combine` the sources' losses."""

    needs_domain_ids = True

    def __init__(self, options: PerSourceOptions, task: Task) -> None:
        super().__init__(options, task)
        self.domain_weight = options.domain_weight
        widths = self.backbone.width, options.discriminator_width
        self.discriminator = discriminators(*widths, len(task.domains))

    def loss(self, batch: Batch) -> Outcome:
        source, mu = batch.source, self.domain_weight
        h_s, h_t = self.encode(source, batch.target)
        logits = self.classify(h_s)
        d_s, d_t = (
            discriminator_logits(self.discriminator, reverse_gradient(h, mu)) for h in (h_s, h_t)
        )
        errors = [
            cross_entropies(logits, source.labels),
            -F.logsigmoid(select_by_group(d_s, source.domains)),
        ]
        by_source = group_means(torch.stack(errors, 1), source.domains, len(self.domains))
        c, d = by_source.means[:, 0], by_source.means[:, 1] + global_mean(-F.logsigmoid(-d_t))
        weighted = d + (mu - 1) * d.detach()  # The value of μ · d, with the gradient of d.
        loss, shares = self.combine(c, weighted, by_source.present)
        statistics = {
            "source_accuracy": accuracy(logits, source.labels),
            "domain_loss": masked_mean(d, by_source.present),
        }
        return Outcome({"combined": loss}, statistics | source_shares(shares, self.domains))

    def combine(self, c: Tensor, d: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and each source's share in it, from c_k and μ · d_k."""
        raise NotImplementedError


class MdanOptions(PerSourceOptions):
    form: Literal["soft", "hard"] = "soft"
    """`soft` or `hard`."""
    sharpness: PositiveFloat = 1
    """γ, of the soft form. The authors' 10 is for text, and here leaves all to the worst source."""


class Mdan(PerSourceAdversaries):
    """A discriminator for each source, with most weight on the source that does worst."""

    name = "mdan"
    display_name = "MDAN"
    paper = "Zhao et al., Adversarial Multiple Source Domain Adaptation, NeurIPS 2018"
    Options = MdanOptions
    options: MdanOptions

    def combine(self, c: Tensor, d: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        c = c.masked_fill(~present, -torch.inf)
        if self.options.form == "hard":
            return c.max() + d.masked_fill(~present, torch.inf).min(), (c == c.max()).to(c.dtype)
        sharpened = self.options.sharpness * (c + d)
        return sharpened.logsumexp(0) / self.options.sharpness, sharpened.softmax(0)
