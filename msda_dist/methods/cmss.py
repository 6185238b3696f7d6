"""Curriculum Manager for Source Selection.

    w      = Ns · softmax of G(x_s) over the global source batch
    L_wdom = − mean(w · log D(h_s)) − mean(log(1 − D(h_t)))
    L      = CE(C(h_s), y) + L_wdom

D minimises L_wdom. The backbone maximises it through a reversal of strength λ, and the manager G
through one of strength 1. By default all three move at once, and G and D learn fully from the
first step. The paper's Algorithm 1 updates G, D and the backbone in turn, and scales D's loss by λ.
"""

from collections.abc import Mapping
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from msda_dist.collectives import gather_together
from msda_dist.data.batch import Batch
from msda_dist.losses import adversarial_ramp, domain_loss, reverse_gradient, source_weights
from msda_dist.losses.statistics import weight_statistics
from msda_dist.methods.base import OneView, Outcome, Phase, Task
from msda_dist.methods.dann import FROZEN_DEFAULTS, DannOptions, adversarial_outcome
from msda_dist.models.backbone import FrozenBackbone
from msda_dist.models.building import build_backbone
from msda_dist.models.layers import Discriminator, Scorer
from msda_dist.settings import Added, Weights


class CmssOptions(DannOptions):
    discriminator_loss: Literal["weighted", "unweighted"] = "weighted"
    """What the discriminator minimises: `weighted` (Eq. 4) or `unweighted` (Algorithm 1)."""
    manager: str | None = None
    """The manager's backbone. Default: the same kind as `model.backbone`."""
    manager_pretrained: Weights | None = None
    """As `model.pretrained`, which it follows by default."""
    manager_image_size: int | None = Field(default=None, ge=8, le=4096)
    """The height to which the manager's input is shrunk. Default: as `data.image_size`."""
    manager_trainable_blocks: NonNegativeInt | None = None
    """As `model.trainable_blocks`. With 0 only the manager's last layer learns."""
    score_bound: PositiveFloat | None = 1
    """A tanh keeps scores within ± this, against collapse. `null`, as in the paper, for none."""
    manager_reversal: Annotated[Literal["full", "lambda"], Added(before="lambda")] = "full"
    """The strength of the manager's gradient. At `full` it selects early, while the domains still
    differ. At `lambda` it learns only as they are aligned, and the weights stay near 1."""
    updates: Annotated[Literal["together", "in_turn"], Added(before="together")] = "together"
    """The manager, the discriminator and the network learn `together` in one pass, or `in_turn` as
    in the paper's Algorithm 1, which takes two more forward passes."""


class Cmss(OneView):
    """DANN, with a manager that learns which source images to align with the target first."""

    name = "cmss"
    display_name = "CMSS"
    paper = (
        "Yang, Balaji, Lim and Shrivastava, Curriculum Manager for Source Selection in "
        "Multi-Source Domain Adaptation, ECCV 2020"
    )
    Options = CmssOptions
    options: CmssOptions
    frozen_defaults = FROZEN_DEFAULTS

    def __init__(self, options: CmssOptions, task: Task) -> None:
        super().__init__(options, task)
        self.discriminator = Discriminator(self.backbone.width, options.discriminator_width)
        self.manager = build_manager(options, task, self.backbone.width)

    def loss(self, batch: Batch) -> Outcome:
        source, options = batch.source, self.options
        strength = self._strength(batch)
        w, all_weights, all_domains = self._weights(batch)

        h_s, h_t = self.encode(source, batch.target)
        logits = self.classify(h_s)
        d_t = self.discriminator(reverse_gradient(h_t, strength))
        if options.discriminator_loss == "weighted":
            d_s = self.discriminator(reverse_gradient(h_s, strength))
            domain = domain_loss(d_s, d_t, w)
        else:
            # D sees no weights. They scale the backbone's gradient, and G's term has the value 0.
            d_s = self.discriminator(reverse_gradient(h_s, strength * w.detach()[:, None]))
            domain = domain_loss(d_s, d_t) - ((w - w.detach()) * F.logsigmoid(d_s.detach())).mean()

        losses, statistics = adversarial_outcome(
            logits, source.labels, options.domain_weight * domain, d_s, d_t, strength
        )
        statistics |= weight_statistics(all_weights, all_domains, self.domains)
        return Outcome(losses, statistics)

    def phases(self) -> list[Phase]:
        if self.options.updates == "together":
            return super().phases()
        return [
            Phase(self._manager_turn, ("manager",)),
            Phase(self._discriminator_turn, ("discriminator",)),
            Phase(self._network_turn, ("backbone", "heads")),
        ]

    def _manager_turn(self, batch: Batch) -> Outcome:
        with torch.no_grad():
            d_s, d_t = map(self.discriminator, self.encode(batch.source, batch.target))
        domain = domain_loss(d_s, d_t, self._weights(batch)[0])
        return Outcome({"manager": self.options.domain_weight * domain}, {})

    def _discriminator_turn(self, batch: Batch) -> Outcome:
        with torch.no_grad():
            h_s, h_t = self.encode(batch.source, batch.target)
            w = self._weights(batch)[0] if self.options.discriminator_loss == "weighted" else 1.0
        domain = domain_loss(self.discriminator(h_s), self.discriminator(h_t), w)
        weight = self.options.domain_weight * self._strength(batch)
        return Outcome({"discriminator": weight * domain}, {})

    def _network_turn(self, batch: Batch) -> Outcome:
        source, strength = batch.source, self._strength(batch)
        with torch.no_grad():
            w, all_weights, all_domains = self._weights(batch)
        h_s, h_t = self.encode(source, batch.target)
        d_s, d_t = (self.discriminator(reverse_gradient(h, strength)) for h in (h_s, h_t))
        domain = self.options.domain_weight * domain_loss(d_s, d_t, w)
        losses, statistics = adversarial_outcome(
            self.classify(h_s), source.labels, domain, d_s, d_t, strength
        )
        statistics |= weight_statistics(all_weights, all_domains, self.domains)
        return Outcome(losses, statistics)

    def _strength(self, batch: Batch) -> Tensor:
        """λ, the strength of the reversed gradient."""
        return self.options.adversarial_weight * adversarial_ramp(batch.progress)

    def _weights(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """This rank's w, with its gradient reversed; and the global batch's w and domains."""
        scores = self.manager(*batch.source.views[self.view])
        all_scores, all_domains = gather_together(scores, batch.source.domains)
        all_weights = source_weights(all_scores)
        reversal = 1 if self.options.manager_reversal == "full" else self._strength(batch)
        return reverse_gradient(all_weights[batch.source.slots], reversal), all_weights, all_domains

    def scores(self, images: Tensor) -> dict[str, Tensor]:
        return {"manager": self.manager(images)}

    def concerns(self, statistics: Mapping[str, float]) -> dict[str, str]:
        if (share := statistics["weights/effective_share"]) >= 0.2:
            return {}
        return {
            "weights": f"CMSS's weights have collapsed onto a few samples, in effect "
            f"{share:.0%} of the batch. Lower optim.rates.manager or method.score_bound."
        }


def build_manager(options: CmssOptions, task: Task, features: int) -> Scorer:
    if task.model.frozen:  # A batch has no pixels, so the manager reads the cached features.
        adapter = FrozenBackbone(nn.Identity(), (0,) * 3, (1,) * 3, task.height_width, features)
        return Scorer(adapter, options.score_bound)
    height, width = task.height_width
    if side := options.manager_image_size:
        height, width = side, max(8, round(width * side / height))
    pretrained = options.manager_pretrained
    if pretrained is None and (options.manager is None or task.model.pretrained is False):
        pretrained = task.model.pretrained
    backbone = build_backbone(
        options.manager or task.model.backbone,
        pretrained,
        (height, width),
        options.manager_trainable_blocks,
        keys=("method.manager", "method.manager_pretrained"),
    )
    return Scorer(backbone, options.score_bound, shrinks=(height, width) != task.height_width)
