"""Weighted batch normalisation over latent domains.

    w = softmax of a branch on the stem's output, for each source image
    L = CE(C(h_s), y) + entropy_weight · H(target) + assignment_weight · H(w)

Every later BatchNorm has statistics for each latent domain, weighted by w. The target is a domain
of its own, and the running statistics are its alone. The authors' branch is a residual block, and
ours one convolution. We found no source for the two weights.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from msda_dist.data.batch import Batch
from msda_dist.errors import InputError
from msda_dist.losses.classification import entropy
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import OneView, OneViewOptions, Outcome, Task
from msda_dist.models.latent_norm import Assignment, make_latent

_BRANCH_WIDTH = 32


class WbnOptions(OneViewOptions):
    latent_domains: PositiveInt = 3
    """How many domains to look for among the sources."""
    entropy_weight: NonNegativeFloat = 0.1
    """The factor on the entropy of the target's predictions."""
    assignment_weight: NonNegativeFloat = 0.1
    """The factor on the entropy of the assignments to latent domains."""


class Wbn(OneView):
    """BatchNorm by latent source domain, and by the target."""

    name = "wbn"
    display_name = "WBN"
    paper = (
        "Mancini, Porzi, Rota Bulò, Caputo and Ricci, Boosting Domain Adaptation by Discovering "
        "Latent Domains, CVPR 2018"
    )
    Options = WbnOptions
    options: WbnOptions
    conflicts = {  # noqa: RUF012
        ("model.norm", "frozen"): "it adapts through BatchNorm's statistics",
        ("model.frozen", True): "it adapts inside the backbone",
        ("engine.activation_checkpointing", True): "a recomputed block would lack the assignments",
    }

    def __init__(self, options: WbnOptions, task: Task) -> None:
        super().__init__(options, task)
        self._assignment = Assignment()
        stem = next((m for m in self.backbone.modules() if isinstance(m, nn.BatchNorm2d)), None)
        if stem is None:
            raise InputError(
                f"wbn adapts through BatchNorm, and {task.model.backbone} has none. Choose a "
                "model.backbone such as a ResNet, or another method."
            )
        self.branch = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(stem.num_features, _BRANCH_WIDTH, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(_BRANCH_WIDTH, options.latent_domains),
        )
        make_latent(self.backbone, self._assignment)

    def loss(self, batch: Batch) -> Outcome:
        source, options = batch.source, self.options
        both = self.backbone.in_micro_batches(
            self._encode_by_latent_domain, *source.views[self.view]
        )
        h_s, assignments = both.split([self.backbone.width, options.latent_domains], 1)
        logits, target_logits = self.classify(h_s), self.classify(*self.encode(batch.target))
        return Outcome(
            {
                "classification": F.cross_entropy(logits, source.labels),
                "entropy": options.entropy_weight * entropy(target_logits),
                "assignment": options.assignment_weight * entropy(assignments),
            },
            {"source_accuracy": accuracy(logits, source.labels)},
        )

    def _encode_by_latent_domain(self, images: Tensor, keys: Tensor | None) -> Tensor:
        """Each row's features, followed by its logits of the latent domains."""
        assignment = self._assignment
        assignment.branch = self.branch
        try:
            features = self.backbone.micro_batch(images, keys)
            assert assignment.logits is not None
            return torch.cat([features, assignment.logits], 1)
        finally:
            assignment.branch = assignment.logits = None
