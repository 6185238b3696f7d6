"""Self-training in rounds: their timing, and the labels that each one's survey gives."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

NONE = -1
_ROUNDING = 1e-6
"""So that a step on a round's border falls on the same side in every precision."""

Progress = TypeVar("Progress", float, Tensor)


@dataclass(frozen=True)
class Rounds:
    """Equal parts of what follows a warm start. Times are fractions of training."""

    warm_start: float
    count: int

    @property
    def starts(self) -> list[float]:
        length = (1 - self.warm_start) / self.count
        return [self.warm_start + number * length - _ROUNDING for number in range(self.count)]

    def have_begun(self, progress: float) -> bool:
        return progress >= self.starts[0]

    def position(self, progress: Progress) -> Progress:
        """From 0 at the start of the current round to 1 at its end."""
        return (progress + _ROUNDING - self.warm_start) / (1 - self.warm_start) * self.count % 1


class PseudoLabels(nn.Module):
    labels: Tensor
    ranks: Tensor
    """From 0 for the most confident image to nearly 1 for the least."""

    def __init__(self, ids: range) -> None:
        super().__init__()
        self._first_id = ids.start
        self.register_buffer("labels", torch.full((len(ids),), NONE))
        self.register_buffer("ranks", torch.zeros(len(ids)))

    def replace(self, ids: Tensor, labels: Tensor, confidences: Tensor, kept: Tensor) -> None:
        order = confidences.masked_fill(~kept, -torch.inf).argsort(descending=True, stable=True)
        self.labels[ids - self._first_id] = torch.where(kept, labels, NONE)
        self.ranks[ids - self._first_id] = order.argsort().to(self.ranks) / kept.sum().clamp(min=1)

    def forward(self, ids: Tensor, share: Tensor | float = 1) -> tuple[Tensor, Tensor]:
        """The rows' labels, and whether each is among the most confident `share` of those kept."""
        labels, ranks = self.labels[ids - self._first_id], self.ranks[ids - self._first_id]
        return labels.clamp(min=0), (labels != NONE) & (ranks < share)
