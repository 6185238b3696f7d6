"""Learning to combine. Each domain has a running prototype of each class, and a graph of their
similarities to each other and to the batch's images classifies both.

    L = CE(prototypes) + CE(source) + H(target) / K + global_weight · L_global
        + local_weight · L_local

L_global makes the K×K similarities within and between every two domains alike. L_local draws the
batch's class means to their prototypes. Target images join by pseudo-label, where it is sure.

Features are scaled to a mean square of 1, and σ is ours; the authors' 0.005 suits their features.
A prototype starts as its first class mean, not at 0. In predicting, images do not feed the
prototypes, so that an image's class does not depend on the rest of its batch. For the same reason a
convolution averages a node's neighbours, where the authors' sums them.
"""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from msda_dist.collectives import gather
from msda_dist.data.batch import Batch
from msda_dist.losses.classification import cross_entropies, entropy
from msda_dist.losses.groups import group_means, masked_mean
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import OneView, Outcome, PerDomainOptions, Task
from msda_dist.models.heads import GraphHead, Head
from msda_dist.models.memory import value_of
from msda_dist.models.prototype_graph import PrototypeGraph
from msda_dist.settings import Added, Fraction


class LtcMsdaOptions(PerDomainOptions):
    sigma: PositiveFloat = 0.15
    """σ, in the similarity exp(−mean squared difference / 2σ²)."""
    decay: Fraction = 0.7
    """The share of a prototype that an update keeps."""
    entropy_limit: NonNegativeFloat = 0.5
    """A target image joins a prototype when its prediction's entropy is below this."""
    global_weight: NonNegativeFloat = 20
    """The factor on L_global."""
    local_weight: NonNegativeFloat = 0.01
    """The factor on L_local."""
    scaling: Annotated[Literal["authors", "means"], Added(before="means")] = "authors"
    """The `authors` count a pair of domains twice in L_global, and divide L_local by the images.
    With `means`, both are plain means."""


class LtcMsda(OneView):
    """A graph of every domain's class prototypes classifies each image."""

    name = "ltc_msda"
    display_name = "LtC-MSDA"
    paper = (
        "Wang, Xu, Ni and Zhang, Learning to Combine: Knowledge Aggregation for Multi-Source "
        "Domain Adaptation, ECCV 2020"
    )
    Options = LtcMsdaOptions
    options: LtcMsdaOptions
    needs_domain_ids = True
    classifier: PrototypeGraph

    def __init__(self, options: LtcMsdaOptions, task: Task) -> None:
        super().__init__(options, task)
        self.classes = task.classes

    def _describe_head(self, task: Task) -> Head:
        return GraphHead(domains=len(task.domains) + 1, sigma=self.options.sigma)

    def loss(self, batch: Batch) -> Outcome:
        source, options, graph = batch.source, self.options, self.classifier
        h_s, h_t = map(graph.scaled, self.encode(source, batch.target))
        with torch.no_grad():
            probabilities = graph(h_t).softmax(1)
            confident = torch.special.entr(probabilities).sum(1) < options.entropy_limit
        in_target = torch.where(
            confident, len(self.domains) * self.classes + probabilities.argmax(1), -1
        )
        cells = torch.cat([source.domains * self.classes + source.labels, in_target])
        means, counts = group_means(torch.cat([h_s, h_t]), cells, len(graph.seen))

        earlier, was_seen = value_of(graph.prototypes), value_of(graph.seen)
        kept = torch.where(counts > 0, options.decay * was_seen, 1)[:, None]
        prototypes = kept * earlier + (1 - kept) * means
        seen = (counts > 0) | (was_seen > 0)
        graph.prototypes.copy_(prototypes.detach())
        graph.seen.copy_(seen)

        sources, targets = gather(h_s), gather(h_t)
        images = torch.cat([sources, targets])
        on_prototypes, on_images = graph.logits(prototypes, seen, images, bidirectional=True)
        logits, on_target = on_images[source.slots], on_images[len(sources) :]
        prototype_classes = torch.arange(len(seen), device=seen.device) % self.classes
        spreads = ((means - prototypes).square().mean(1) * (counts > 0)).sum()
        gap, divisor = self._relation_gap(prototypes, seen), (counts > 0).sum()
        if options.scaling == "authors":
            gap, divisor = 2 * gap, counts.sum()
        return Outcome(
            {
                "classification": F.cross_entropy(logits, source.labels),
                "prototypes": masked_mean(cross_entropies(on_prototypes, prototype_classes), seen),
                "entropy": entropy(on_target) / self.classes,
                "global": options.global_weight * gap,
                "local": options.local_weight * spreads / divisor,
            },
            {
                "source_accuracy": accuracy(logits, source.labels),
                "pseudo_labelled_share": confident.to(h_t.dtype).mean(),
            },
        )

    def _relation_gap(self, prototypes: Tensor, seen: Tensor) -> Tensor:
        """The gaps among the blocks A_ii, A_jj and A_ij for i ≠ j, over classes that both have."""
        sizes = len(self.domains) + 1, self.classes
        blocks = self.classifier.similarity(prototypes, prototypes).view(*sizes, *sizes)
        between, within = blocks.transpose(1, 2), torch.einsum("iaib->iab", blocks)
        first, second = within[:, None], within[None]
        gaps = (first - second).square() + (between - first).square() + (between - second).square()
        apart = ~torch.eye(sizes[0], dtype=torch.bool, device=seen.device)
        shared = seen.view(sizes)[:, None] & seen.view(sizes) & apart[..., None]
        return masked_mean(gaps, shared[..., None] & shared[..., None, :]) / 3
