"""The small networks that methods put on top of a backbone's features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.models.backbone import Backbone


class Discriminator(nn.Sequential):
    """The logit of "source" as [rows], or as [rows, outputs] if there are several `outputs`.

    There is no BatchNorm, which would hide the domain shift.
    """

    def __init__(self, width: int, hidden: int, outputs: int = 1) -> None:
        super().__init__(
            nn.Linear(width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, outputs),
            nn.Flatten(0 if outputs == 1 else 1),
        )


def discriminators(width: int, hidden: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(Discriminator(width, hidden) for _ in range(count))


def discriminator_logits(discriminators: nn.ModuleList, features: Tensor) -> Tensor:
    """Every discriminator's output [rows, discriminators]."""
    return torch.stack([discriminator(features) for discriminator in discriminators], 1)


class OuterProduct(nn.Module):
    """Each row's features ⊗ probabilities, flat, or a fixed random projection if that is wide."""

    MAX_WIDTH, PROJECTED_WIDTH = 4096, 1024
    directions: Tensor | None

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        is_wide = features * classes > self.MAX_WIDTH
        self.width = self.PROJECTED_WIDTH if is_wide else features * classes
        directions = torch.randn(features + classes, self.width) if is_wide else None
        self.register_buffer("directions", directions)

    def forward(self, features: Tensor, probabilities: Tensor) -> Tensor:
        if self.directions is None:
            return (features[:, None] * probabilities[:, :, None]).flatten(1)
        of_features, of_classes = self.directions.split([features.shape[1], probabilities.shape[1]])
        return (features @ of_features) * (probabilities @ of_classes) / self.width**0.5


class Projection(nn.Sequential):
    """Embeddings [rows, size] of unit length."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__(
            nn.Linear(width, width, bias=False),  # BatchNorm would take a bias off again.
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, size),
        )

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(super().forward(features))


class Scorer(nn.Module):
    """One score [rows] per image. Scores start at zero, so no image is preferred by chance."""

    def __init__(self, backbone: Backbone, bound: float | None, shrinks: bool = False) -> None:
        """With `shrinks`, images are pooled to the size that the backbone was built for."""
        super().__init__()
        self.backbone, self.bound, self.shrinks = backbone, bound, shrinks
        self.head = nn.Linear(backbone.width, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, images: Tensor, keys: Tensor | None = None) -> Tensor:
        if self.shrinks:
            images = F.adaptive_avg_pool2d(images, self.backbone.height_width)
        scores = self.head(self.backbone(images, keys)).flatten()
        return scores if self.bound is None else self.bound * torch.tanh(scores / self.bound)


class MapNeck(nn.Sequential):
    """Convolutions of 1×1, 3×3 and 1×1 that turn maps [rows, *`shape`] into [rows, width]."""

    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.shape = shape
        middle = 1 if shape[1:] == (1, 1) else 3
        for inputs, kernel in (shape[0], 1), (width, middle), (width, 1):
            self.append(nn.Conv2d(inputs, width, kernel, padding=kernel // 2, bias=False))
            self.extend([nn.BatchNorm2d(width), nn.ReLU()])

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.reshape(-1, *self.shape)).mean((2, 3))


class CosineClassifier(nn.Linear):
    def __init__(self, width: int, classes: int, temperature: float) -> None:
        super().__init__(width, classes, bias=False)
        self.temperature = temperature

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(F.normalize(features)) / self.temperature


class Experts(nn.Module):
    """Several linear heads, whose probabilities are mixed in proportion to `shares`."""

    shares: Tensor

    def __init__(self, width: int, classes: int, count: int) -> None:
        super().__init__()
        self.heads = nn.Linear(width, count * classes)
        self.register_buffer("shares", torch.ones(count))

    def per_head(self, features: Tensor) -> Tensor:
        """Logits [rows, heads, classes]."""
        return self.heads(features).unflatten(1, (self.shares.shape[0], -1))

    def forward(self, features: Tensor) -> Tensor:
        return mixture(self.per_head(features), self.shares)


def mixture(logits: Tensor, shares: Tensor | None = None) -> Tensor:
    """The logarithm of the heads' mean probabilities, from logits [rows, heads, classes]."""
    shares = logits.new_ones(logits.shape[1]) if shares is None else shares
    return (logits.log_softmax(2) + (shares / shares.sum()).log()[:, None]).logsumexp(1)
