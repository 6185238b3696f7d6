"""Multiple feature spaces. Source k has a neck N_k on the last feature map, and a head.

    L = mean_k (c_k + λ · (MMD²(N_k(source k), N_k(target)) + disc_k))

disc_k is the mean disagreement of branch k with each other branch on the target. The authors update
on one source after another; here one update has them all, and a neck's BatchNorm sees every source.
On a backbone that ends in no feature map, the necks take its features as a map of 1×1.
"""

from typing import Annotated, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt

from msda_dist.collectives import gather_together
from msda_dist.data.batch import Batch
from msda_dist.losses import adversarial_ramp
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.discrepancy import squared_mmd
from msda_dist.losses.groups import group_means, masked_mean, select_by_group
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import AlignmentOptions, OneView, Outcome, Task
from msda_dist.models.heads import BranchesHead, Head
from msda_dist.settings import Added


class MfsanOptions(AlignmentOptions):
    alignment_weight: NonNegativeFloat = 1
    """The ceiling of λ, the factor on the MMD and on the branches' disagreement."""
    neck_width: PositiveInt = 256
    """The channels of a neck."""
    discrepancy_on: Annotated[Literal["necks", "heads"], Added(before="heads")] = "necks"
    """Branches disagree in the softmax of their `necks`' outputs, as in the authors' code, or of
    their `heads`', as in the paper."""


class Mfsan(OneView):
    """Each source is aligned with the target in a space of its own, and the branches agree."""

    name = "mfsan"
    display_name = "MFSAN"
    paper = (
        "Zhu, Zhuang and Wang, Aligning Domain-Specific Distribution and Classifier for "
        "Cross-Domain Classification from Multiple Sources, AAAI 2019"
    )
    Options = MfsanOptions
    options: MfsanOptions
    needs_domain_ids = True

    def _describe_head(self, task: Task) -> Head:
        return BranchesHead(count=len(task.domains), width=self.options.neck_width)

    def loss(self, batch: Batch) -> Outcome:
        source, count = batch.source, len(self.domains)
        strength = self.options.alignment_weight * adversarial_ramp(batch.progress)
        maps_s, maps_t = self.encode(source, batch.target)
        z_s, on_source = BranchesHead.branches(self, maps_s)
        z_t, on_target = BranchesHead.branches(self, maps_t)
        logits = select_by_group(on_source, source.domains)
        c = group_means(cross_entropies(logits, source.labels), source.domains, count)

        p = (z_t if self.options.discrepancy_on == "necks" else on_target).softmax(2)
        gaps = (p[:, :, None] - p[:, None]).abs().mean(3).sum(2) / (count - 1)
        z_s, domains = gather_together(z_s, source.domains)
        z_t, gaps = gather_together(z_t, gaps)
        points = torch.cat([z_s, z_t]).transpose(0, 1)
        domains = torch.cat([domains, domains.new_full([len(z_t)], count)])
        in_source = torch.arange(count, device=domains.device)[:, None] == domains
        mmd = squared_mmd(points, in_source, (domains == count).expand_as(in_source))
        return Outcome(
            {
                "classification": c.mean(),
                "mmd": strength * masked_mean(mmd, c.present),
                "discrepancy": strength * masked_mean(gaps.mean(0), c.present),
            },
            {"source_accuracy": accuracy(logits, source.labels), "lambda": strength},
        )
