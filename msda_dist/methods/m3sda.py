"""Moment matching. Source k has a head with the cross-entropy c_k.

    L = mean_k c_k + moment_weight · MD

MD is the mean distance, over all pairs among the sources and the target, of their features' means,
averaged with that of their variances. The paper weights the heads' predictions by their accuracy
on the target, which takes its labels; here they count equally.

Dassl's weight is 0.5, and it gives each source its own pass, whose BatchNorm removes part of MD.
Here the sources share a pass, and at 0.5 a pretrained ResNet lowers MD by losing its features.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from msda_dist.data.batch import Batch
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.discrepancy import moment_distance
from msda_dist.losses.groups import group_means, own
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import AlignmentOptions, OneView, Outcome, Task
from msda_dist.models.heads import ExpertsHead, Head
from msda_dist.models.layers import Experts


class M3sdaOptions(AlignmentOptions):
    moment_weight: NonNegativeFloat = 0.05
    """The factor on the moment distance."""


class M3sda(OneView):
    """A head for each source, on features whose moments match in all domains."""

    name = "m3sda"
    paper = "Peng et al., Moment Matching for Multi-Source Domain Adaptation, ICCV 2019"
    Options = M3sdaOptions
    options: M3sdaOptions
    needs_domain_ids = True
    classifier: Experts

    def _describe_head(self, task: Task) -> Head:
        return ExpertsHead(count=len(task.domains))

    def loss(self, batch: Batch) -> Outcome:
        source, count = batch.source, len(self.domains)
        h_s, h_t = self.encode(source, batch.target)
        logits = own(self.classifier.each(h_s), source.domains)
        c = group_means(cross_entropies(logits, source.labels), source.domains, count)
        return Outcome(
            {
                "classification": c.mean(),
                "moments": self.options.moment_weight * among_all_domains(batch, h_s, h_t, count),
            },
            {"source_accuracy": accuracy(logits, source.labels)},
        )


def among_all_domains(batch: Batch, h_s: Tensor, h_t: Tensor, sources: int) -> Tensor:
    domains = torch.cat([batch.source.domains, torch.full_like(batch.target.slots, sources)])
    return moment_distance(torch.cat([h_s, h_t]), domains, sources + 1)
