"""Moment matching. Source k has a head with the cross-entropy c_k.

    L = mean_k c_k + moment_weight · MD

MD is the mean distance, over all pairs among the sources and the target, of their features' means,
averaged with that of their variances. The paper weights the heads' predictions by their accuracy
on the target, which takes its labels; here they count equally.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from msda_dist.data.batch import Batch
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.discrepancy import moment_distance
from msda_dist.losses.groups import group_means, select_by_group
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import OneView, Outcome, PerDomainOptions, Task
from msda_dist.models.heads import ExpertsHead, Head
from msda_dist.models.layers import Experts


class M3sdaOptions(PerDomainOptions):
    moment_weight: NonNegativeFloat | None = None
    """The factor on the moment distance. Default: Dassl's 0.5 where each source has its own
    BatchNorm statistics, and otherwise 0.05."""


class M3sda(OneView):
    """A head for each source, on features whose moments match in all domains."""

    name = "m3sda"
    display_name = "M³SDA"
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
        logits = select_by_group(self.classifier.per_head(h_s), source.domains)
        c = group_means(cross_entropies(logits, source.labels), source.domains, count)
        return Outcome(
            {"classification": c.mean(), "moments": moment_loss(self, batch, h_s, h_t)},
            {"source_accuracy": accuracy(logits, source.labels)},
        )


def moment_loss(method: OneView, batch: Batch, h_s: Tensor, h_t: Tensor) -> Tensor:
    """MD, weighted. BatchNorm by source removes much of MD. Without such BatchNorm, a network
    lowers 0.5 · MD by collapsing its features, so the default weight is then smaller."""
    if (weight := method.options.moment_weight) is None:
        passes = method.domain_passes_
        weight = 0.5 if method.passes == "per_domain" and passes and passes.count > 1 else 0.05
    sources = len(method.domains)
    domains = torch.cat([batch.source.domains, torch.full_like(batch.target.slots, sources)])
    return weight * moment_distance(torch.cat([h_s, h_t]), domains, sources + 1)
