"""What self-training remembers of the target from step to step. Every rank keeps the same."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.collectives import gather_together
from msda_dist.losses.groups import global_mean

_LEAST_PLACES, _PLACES_PER_CLASS = 2048, 32
_RATE = 0.05
_DISCOUNT = 0.3
"""For the rarest class. With FreeMatch's 1, a class that is truly rare eats into the others."""


class Neighbours(nn.Module):
    """Recent target images' features and predictions. An image's id decides its place."""

    features: Tensor
    predictions: Tensor

    def __init__(self, ids: range, width: int, classes: int) -> None:
        super().__init__()
        places = min(len(ids), max(_LEAST_PLACES, _PLACES_PER_CLASS * classes))
        self.register_buffer("features", torch.zeros(places, width))
        self.register_buffer("predictions", torch.zeros(places, classes))

    def forward(self, ids: Tensor, features: Tensor, predictions: Tensor, count: int) -> Tensor:
        """The mean prediction of each row's `count` nearest, by cosine. An empty place votes 0."""
        features = F.normalize(features)  # Centred, a dominant class would point every way.
        places = torch.arange(len(self.features), device=ids.device)
        similarity = features @ self.features.T
        similarity = similarity.masked_fill(ids[:, None] % len(places) == places, -torch.inf)
        nearest = similarity.topk(min(count, len(places) - 1)).indices
        votes = self.predictions[nearest].sum(1) / count

        # Rows that share a place leave their mean there. An indexed write would pick one by chance.
        features, predictions, taken = gather_together(features, predictions, ids % len(places))
        shares = F.normalize((places[:, None] == taken).to(features), p=1)
        for memory, rows in (self.features, features), (self.predictions, predictions):
            memory.copy_(torch.where(shares.any(1, keepdim=True), shares @ rows, memory))
        return votes


class Thresholds(nn.Module):
    """After FreeMatch: they rise with the model's confidence, and are lower for rarer classes."""

    confidence: Tensor
    shares: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("confidence", torch.tensor(1 / classes))
        self.register_buffer("shares", torch.full((classes,), 1 / classes))

    def forward(self, predictions: Tensor) -> Tensor:
        """[classes], once the running means have taken in these [rows, classes]."""
        means = global_mean(torch.cat([predictions.amax(1, keepdim=True), predictions], 1))
        self.confidence.lerp_(means[0], _RATE)
        self.shares.lerp_(means[1:], _RATE)
        return self.confidence * (1 - _DISCOUNT * (1 - self.shares / self.shares.max()))
