"""Deep cocktail network. Source k has a head with the cross-entropy c_k, and a least-squares
discriminator with the loss d_k. Heads are mixed in proportion to d_k: a source that is hard to tell
from the target counts for more.

After a warm start on the sources, each round labels the confident target images, and then has
    a first half    everything but D minimises   mean_k (c_k + CE of head k on those images)
    a second half   D minimises mean_k d_k; the backbone minimises mean_k c_k, and pushes the
                    outputs of the D_k with the largest d_k to ½

The paper sums over sources where we take means, and sets the mix once a round where we keep a
running mean of d_k. An image without a pseudo-label counts as 0 in the mean over the target: a mean
over the others alone would give a lone one the weight of a batch.
"""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from msda_dist.data.batch import Batch, LabelledStream
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.groups import GroupMeans, group_means, select_by_group
from msda_dist.losses.statistics import accuracy, source_shares
from msda_dist.methods.base import OneView, Outcome, Phase, Task
from msda_dist.methods.simpal import SimpalOptions
from msda_dist.models.heads import ExpertsHead, Head
from msda_dist.models.layers import Experts, discriminator_logits, discriminators
from msda_dist.models.memory import PseudoLabels, Rounds
from msda_dist.settings import Fraction

_MIX_MOMENTUM = 0.1


class DctnOptions(SimpalOptions):
    threshold: Fraction = 0.9
    """A pseudo-label counts when its probability reaches this."""
    confusion_weight: NonNegativeFloat = 1
    """The factor on the backbone's loss against the discriminator."""
    discriminator_width: PositiveInt = 1024
    """The width of a discriminator's two hidden layers."""


class Dctn(OneView):
    """A head and a discriminator for each source, with alignment and self-training in turn."""

    name = "dctn"
    display_name = "DCTN"
    paper = (
        "Xu, Chen, Zuo, Yan and Lin, Deep Cocktail Network: Multi-source Unsupervised Domain "
        "Adaptation with Category Shift, CVPR 2018"
    )
    Options = DctnOptions
    options: DctnOptions
    needs_domain_ids = True
    classifier: Experts

    def __init__(self, options: DctnOptions, task: Task) -> None:
        super().__init__(options, task)
        width, count = self.backbone.width, len(task.domains)
        self.discriminator = discriminators(width, options.discriminator_width, count)
        self.pseudo_labels = PseudoLabels(task.target_ids)
        self.rounds = Rounds(options.warm_start, options.rounds)
        self.surveys, self.adapts_from = self.rounds.starts, self.rounds.warm_start

    def _describe_head(self, task: Task) -> Head:
        return ExpertsHead(count=len(task.domains))

    def phases(self) -> list[Phase]:
        rounds, network = self.rounds, ("backbone", "heads")

        def in_first_half(progress: float) -> bool:
            return rounds.have_begun(progress) and rounds.position(progress) < 0.5

        def in_second_half(progress: float) -> bool:
            return rounds.have_begun(progress) and rounds.position(progress) >= 0.5

        return [
            Phase(self.loss, network, lambda progress: not rounds.have_begun(progress)),
            Phase(self.self_train, network, in_first_half),
            Phase(self.train_discriminators, ("discriminator",), in_second_half),
            Phase(self.confuse_discriminators, ("backbone",), in_second_half),
        ]

    def loss(self, batch: Batch) -> Outcome:
        return self._on_sources(batch.source, *self.encode(batch.source))

    def self_train(self, batch: Batch) -> Outcome:
        h_s, h_t = self.encode(batch.source, batch.target)
        losses, statistics = self._on_sources(batch.source, h_s)
        labels, kept = self.pseudo_labels(batch.target.ids)
        errors = cross_entropies(self.classifier.per_head(h_t), labels)
        losses["self_training"] = (errors * kept).mean()
        return Outcome(losses, statistics | {"pseudo_labelled_share": kept.to(h_t.dtype).mean()})

    def train_discriminators(self, batch: Batch) -> Outcome:
        with torch.no_grad():
            h_s, h_t = self.encode(batch.source, batch.target)
        d = self._squared_errors(batch.source, h_s, h_t, 1, 0)
        mix = self.classifier.shares
        mix.copy_(torch.where(d.present, mix.lerp(d.means.detach(), _MIX_MOMENTUM), mix))
        return Outcome({"domain": d.mean()}, source_shares(mix / mix.sum(), self.domains))

    def confuse_discriminators(self, batch: Batch) -> Outcome:
        source = batch.source
        h_s, h_t = self.encode(source, batch.target)
        losses, statistics = self._on_sources(source, h_s)
        with torch.no_grad():
            d = self._squared_errors(source, h_s, h_t, 1, 0).means
        confusion = self._squared_errors(source, h_s, h_t, 0.5, 0.5).means
        losses["confusion"] = self.options.confusion_weight * confusion[d.argmax()[None]].sum()
        return Outcome(losses, statistics)

    def survey(self, images: Tensor) -> dict[str, Tensor]:
        confidences, labels = self.predict(images)[0].exp().max(1)
        kept = confidences >= self.options.threshold
        return {"labels": labels, "confidences": confidences, "kept": kept}

    def remember(self, ids: Tensor, found: dict[str, Tensor]) -> None:
        self.pseudo_labels.replace(ids, **found)

    def _on_sources(self, source: LabelledStream, h_s: Tensor) -> Outcome:
        logits = select_by_group(self.classifier.per_head(h_s), source.domains)
        c = group_means(cross_entropies(logits, source.labels), source.domains, len(self.domains))
        statistics = {"source_accuracy": accuracy(logits, source.labels)}
        return Outcome({"classification": c.mean()}, statistics)

    def _squared_errors(
        self, source: LabelledStream, h_s: Tensor, h_t: Tensor, for_source: float, for_target: float
    ) -> GroupMeans:
        """Each D_k's squared error from the wanted outputs, on its source plus on the target."""
        d_s = discriminator_logits(self.discriminator, h_s)
        d_t = discriminator_logits(self.discriminator, h_t)
        errors, count = torch.cat([d_s - for_source, d_t - for_target]).square(), len(self.domains)
        domains = torch.cat([source.domains, source.domains.new_full([len(h_t)], count)])
        means, counts = group_means(errors, domains, count + 1)
        return GroupMeans((means.diagonal() + means[count]) * (counts[:count] > 0), counts[:count])
