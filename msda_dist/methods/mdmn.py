"""Multiple domain matching. One critic, behind a reversal, has an output for each domain, and
m[j,i] is the mean of output i over domain j.

    W_i = m[i,i] − Σ_{j≠i} a[j,i] · m[j,i],   a[·,i] = softmax of m[·,i] over j ≠ i
    β   = softmax(−W) over the sources, and 1 for the target
    L   = mean_k c_k + μ · (−Σ_i β_i · W_i + penalty_weight · gradient penalty)

a and β are detached. The authors' code has sigmoid(m[j,i] − m[i,i]) for a, whose sum is not 1, so
that W_i would follow the critic's bias. We could not check the softmax against the paper.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from msda_dist.collectives import gather
from msda_dist.data.batch import Batch, LabelledStream
from msda_dist.losses.adversarial import gradient_penalty, reverse_gradient
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.groups import group_means, select_by_group
from msda_dist.losses.statistics import accuracy, source_shares
from msda_dist.methods.base import OneView, Outcome, Task
from msda_dist.methods.mdan import PerSourceOptions
from msda_dist.models.layers import Discriminator
from msda_dist.randomness import keyed_uniform


class MdmnOptions(PerSourceOptions):
    penalty_weight: NonNegativeFloat = 10
    """The factor on the critic's gradient penalty."""


class Mdmn(OneView):
    """A Wasserstein critic that matches each domain to those most like it."""

    name = "mdmn"
    display_name = "MDMN"
    paper = (
        "Li, Murias, Major, Dawson and Carlson, Extracting Relationships by Multi-Domain "
        "Matching, NeurIPS 2018"
    )
    Options = MdmnOptions
    options: MdmnOptions
    needs_domain_ids = double_backward = True

    def __init__(self, options: MdmnOptions, task: Task) -> None:
        super().__init__(options, task)
        widths = self.backbone.width, options.discriminator_width
        self.discriminator = Discriminator(*widths, len(task.domains) + 1)

    def loss(self, batch: Batch) -> Outcome:
        source, options, count = batch.source, self.options, len(self.domains)
        h_s, h_t = self.encode(source, batch.target)
        domains = torch.cat([source.domains, torch.full_like(batch.target.slots, count)])
        scores = self.discriminator(reverse_gradient(torch.cat([h_s, h_t]), 1))
        m, rows = group_means(scores, domains, count + 1)

        others = (rows > 0)[:, None] & ~torch.eye(count + 1, dtype=torch.bool, device=m.device)
        a = m.detach().masked_fill(~others, -torch.inf).softmax(0)
        distances = m.diagonal() - (a * m).sum(0)
        beta = (-distances.detach()).masked_fill(rows == 0, -torch.inf)[:count].softmax(0)
        penalty = options.penalty_weight * self._penalty(source, h_s.detach(), h_t.detach())

        logits = self.classify(h_s)
        errors = group_means(cross_entropies(logits, source.labels), source.domains, count)
        losses = {
            "classification": errors.mean(),
            "critic": -options.domain_weight * (beta @ distances[:count] + distances[count]),
            "penalty": options.domain_weight * penalty,
        }
        statistics = {"source_accuracy": accuracy(logits, source.labels)}
        return Outcome(losses, statistics | source_shares(beta, self.domains))

    def _penalty(self, source: LabelledStream, h_s: Tensor, h_t: Tensor) -> Tensor:
        """The penalty on each source row's own output, at a random point towards a target row."""
        targets = gather(h_t)
        shares = keyed_uniform(source.views[self.view].keys, "penalty", 1).to(h_s.dtype)
        points = h_s.lerp(targets[source.slots % len(targets)], shares)
        return gradient_penalty(
            lambda at: select_by_group(self.discriminator(at), source.domains), points
        )
