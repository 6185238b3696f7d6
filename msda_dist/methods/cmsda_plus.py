"""Our own method: CMSDA's self-training, with better pseudo-labels and a bridge to the target.

    x̂_s     = the strong source view, its Fourier amplitudes mixed with a target image's
    q       = p, or own_share · p + (1 − own_share) · the mean p of the image's `neighbours`
    τ_c     = mean(max q) · (0.7 + 0.3 · mean(q_c) / max_k mean(q_k))
    L_unsup = mean([max q > τ_ŷ] · CE(strong target view, ŷ)),  ŷ = argmax q
    L       = CE(x̂_s, y) + ramp · consistency_weight · L_unsup

p is the prediction on a target image's weak view, and the means in τ run over recent steps.
No term assumes that the target's classes are balanced.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from msda_dist.data.augment.mix import with_amplitudes
from msda_dist.data.batch import Batch, Needs, View
from msda_dist.losses.classification import cross_entropies
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import Method, MethodOptions, Outcome, Task
from msda_dist.models.memory import Neighbours, Thresholds
from msda_dist.randomness import keyed_uniform
from msda_dist.settings import Fraction

_RAMP = 0.3
"""The share of the run over which L_unsup comes in."""


class CmsdaPlusOptions(MethodOptions):
    fourier: Fraction = 1
    """The largest share of a target image's amplitudes in a source image. 0 for none."""
    neighbours: NonNegativeInt = 0
    """How many similar target images have a say in a pseudo-label, such as 5."""
    own_share: Fraction = 0.3
    """The say of the image's own prediction, beside any neighbours'."""
    threshold: Literal["adaptive"] | Fraction = "adaptive"
    """τ: `adaptive` to each class and over time, or a number."""
    delay: Fraction = 0.2
    """The share of the run before self-training begins."""
    consistency_weight: NonNegativeFloat = 1
    """The factor on L_unsup."""


class CmsdaPlus(Method):
    """Self-training with a threshold for each class, from sources in the target's style."""

    name = "cmsda_plus"
    display_name = "CMSDA+"
    paper = "Ours, after CMSDA"
    Options = CmsdaPlusOptions
    options: CmsdaPlusOptions

    def __init__(self, options: CmsdaPlusOptions, task: Task) -> None:
        super().__init__(options, task)
        self.needs = Needs(source=("strong",), target=("weak", "strong"))
        self.neighbours = Neighbours(task.target_ids, self.backbone.width, task.classes)
        self.thresholds = Thresholds(task.classes)

    def loss(self, batch: Batch) -> Outcome:
        views = self.bridged(batch), batch.target.views["strong"]
        h_s, h_t = self.features("separate", *views)
        return self.terms(batch, h_s, h_t, *self.pseudo_labels(batch))

    def terms(
        self, batch: Batch, h_s: Tensor, h_t: Tensor, pseudo_labels: Tensor, confident: Tensor
    ) -> Outcome:
        logits, labels, options = self.classify(h_s), batch.source.labels, self.options
        consistency = (confident * cross_entropies(self.classify(h_t), pseudo_labels)).mean()
        ramp = ((batch.progress - options.delay) / _RAMP).clamp(0, 1)
        return Outcome(
            {
                "classification": F.cross_entropy(logits, labels),
                "consistency": ramp * options.consistency_weight * consistency,
            },
            {"source_accuracy": accuracy(logits, labels), "confident_share": confident.mean()},
        )

    def bridged(self, batch: Batch) -> View:
        """The source view x̂_s. A frozen backbone's features have no amplitudes to mix."""
        (images, keys), styles = batch.source.views["strong"], batch.target.views["weak"].images
        if not self.options.fourier or self.architecture_.adapter:
            return View(images, keys)
        # Partners are spread in proportion to the slots, so a row and its partner share a rank.
        partners = torch.arange(len(keys), device=keys.device) * len(styles) // len(keys)
        shares = self.options.fourier * keyed_uniform(keys, "fourier", 1)[:, 0].to(images.dtype)
        return View(with_amplitudes(images, styles[partners], shares), keys)

    @torch.no_grad()
    def pseudo_labels(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The pseudo-labels ŷ, and a mask that is 1 where a label passes its threshold."""
        options, (h, q) = self.options, self.weak_predictions(batch)
        if options.neighbours:
            votes = self.neighbours(batch.target.ids, h, q, options.neighbours)
            q = F.normalize(torch.lerp(votes, q, options.own_share), p=1)
        confidence, labels = q.max(1)
        tau = self.thresholds(q)[labels] if options.threshold == "adaptive" else options.threshold
        return labels, (confidence > tau).to(q.dtype)

    def weak_predictions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        h = self.backbone(*batch.target.views["weak"])
        return h, self.classify(h).softmax(1)
