"""Classifiers other than one linear layer. Each maps features [rows, width] to logits."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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

    def each(self, features: Tensor) -> Tensor:
        """Logits [rows, heads, classes]."""
        return self.heads(features).unflatten(1, (self.shares.shape[0], -1))

    def forward(self, features: Tensor) -> Tensor:
        return mixture(self.each(features), self.shares)


def mixture(logits: Tensor, shares: Tensor | None = None) -> Tensor:
    """The logarithm of the heads' mean probabilities, from logits [rows, heads, classes]."""
    shares = logits.new_ones(logits.shape[1]) if shares is None else shares
    return (logits.log_softmax(2) + (shares / shares.sum()).log()[:, None]).logsumexp(1)
