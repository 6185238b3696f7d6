"""What a method remembers from step to step, in buffers that every rank keeps the same."""

from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.collectives import gather_together
from msda_dist.errors import InputError
from msda_dist.losses.groups import global_mean

_MIN_ENTRIES, _ENTRIES_PER_CLASS = 2048, 32
_MOMENTUM = 0.05
_DISCOUNT = 0.3
"""The cut in the rarest class's threshold. FreeMatch's 1 lets a truly rare class spread."""


class Queue(nn.Module):
    """The latest `size` rows that all ranks have pushed, oldest first, and without gradient.

    Each of `columns` is an example of one row, which gives that column's shape and type.
    """

    filled: Tensor

    def __init__(self, size: int, /, **columns: Tensor) -> None:
        super().__init__()
        if size < 1 or not columns or not all(map(torch.is_tensor, columns.values())):
            raise InputError(
                "A Queue needs a size of 1 or more, and an example row for each column, as in "
                "Queue(1024, z=torch.zeros(128), labels=torch.tensor(0))."
            )
        self.shapes = {name: tuple(row.shape) for name, row in columns.items()}
        for name, row in (columns | {"filled": torch.tensor(False)}).items():
            self.register_buffer(name, row.new_zeros(size, *row.shape))

    def read(self) -> tuple[Tensor, ...]:
        """Each column [size, ...], and then a mask [size] of the rows that have been filled."""
        return tuple(value_of(getattr(self, name)) for name in (*self.shapes, "filled"))

    @torch.no_grad()
    def push(self, **columns: Tensor) -> None:
        """Add every rank's rows in slot order, in one collective. All must have equally many."""
        if (shapes := {name: tuple(x.shape[1:]) for name, x in columns.items()}) != self.shapes:
            raise InputError(f"This Queue's rows have the shapes {self.shapes}, not {shapes}.")
        # Every column is exact in fp64, whatever the types of the others.
        gathered = gather_together(*(columns[name].detach().double() for name in self.shapes))
        gathered.append(self.filled.new_ones(len(gathered[0])))
        for name, old, new in zip((*self.shapes, "filled"), self.read(), gathered, strict=True):
            getattr(self, name).copy_(torch.cat([old, new.to(old.dtype)])[-len(old) :])


class Neighbours(nn.Module):
    """A memory bank of target images' features and predictions. An image's id decides its entry."""

    features: Tensor
    predictions: Tensor

    def __init__(self, ids: range, width: int, classes: int) -> None:
        super().__init__()
        size = min(len(ids), max(_MIN_ENTRIES, _ENTRIES_PER_CLASS * classes))
        self.register_buffer("features", torch.zeros(size, width))
        self.register_buffer("predictions", torch.zeros(size, classes))

    def forward(self, ids: Tensor, features: Tensor, predictions: Tensor, count: int) -> Tensor:
        """The mean prediction of each row's `count` nearest, by cosine. An empty entry votes 0."""
        features = F.normalize(features)  # Centred, a dominant class would point every way.
        places = torch.arange(len(self.features), device=ids.device)
        similarity = features @ self.features.T
        similarity = similarity.masked_fill(ids[:, None] % len(places) == places, -torch.inf)
        nearest = similarity.topk(min(count, len(places) - 1)).indices
        votes = self.predictions[nearest].sum(1) / count

        # Rows that share an entry leave their mean there. An indexed write would pick any of them.
        features, predictions, taken = gather_together(features, predictions, ids % len(places))
        shares = F.normalize((places[:, None] == taken).to(features), p=1)
        for memory, rows in (self.features, features), (self.predictions, predictions):
            memory.copy_(torch.where(shares.any(1, keepdim=True), shares @ rows, memory))
        return votes


class Thresholds(nn.Module):
    """FreeMatch's thresholds, which rise with the model's confidence and fall for rarer classes."""

    confidence: Tensor
    shares: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("confidence", torch.tensor(1 / classes))
        self.register_buffer("shares", torch.full((classes,), 1 / classes))

    def forward(self, predictions: Tensor) -> Tensor:
        """Add these predictions [rows, classes] to the running means, and give each class's τ."""
        means = global_mean(torch.cat([predictions.amax(1, keepdim=True), predictions], 1))
        self.confidence.lerp_(means[0], _MOMENTUM)
        self.shares.lerp_(means[1:], _MOMENTUM)
        return self.confidence * (1 - _DISCOUNT * (1 - self.shares / self.shares.max()))


_NO_LABEL = -1
_ROUNDING = 1e-6
"""This margin puts a step on a round's border on the same side in every precision."""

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
        """How far the current round has come, from 0 at its start to 1 at its end."""
        return (progress + _ROUNDING - self.warm_start) / (1 - self.warm_start) * self.count % 1


class PseudoLabels(nn.Module):
    labels: Tensor
    ranks: Tensor
    """Each image's rank, from 0 for the most confident to nearly 1 for the least."""

    def __init__(self, ids: range) -> None:
        super().__init__()
        self._first_id = ids.start
        self.register_buffer("labels", torch.full((len(ids),), _NO_LABEL))
        self.register_buffer("ranks", torch.zeros(len(ids)))

    def replace(self, ids: Tensor, labels: Tensor, confidences: Tensor, kept: Tensor) -> None:
        order = confidences.masked_fill(~kept, -torch.inf).argsort(descending=True, stable=True)
        self.labels[ids - self._first_id] = torch.where(kept, labels, _NO_LABEL)
        self.ranks[ids - self._first_id] = order.argsort().to(self.ranks) / kept.sum().clamp(min=1)

    def forward(self, ids: Tensor, share: Tensor | float = 1) -> tuple[Tensor, Tensor]:
        """The rows' labels, and whether each is among the most confident `share` of those kept."""
        labels, ranks = self.labels[ids - self._first_id], self.ranks[ids - self._first_id]
        return labels.clamp(min=0), (labels != _NO_LABEL) & (ranks < share)


@torch.library.custom_op("msda_dist::value_of", mutates_args=())
def value_of(buffer: Tensor) -> Tensor:
    """A copy that a compiled backward pass keeps. A `clone` would be redone from the new values."""
    return buffer.clone()


value_of.register_fake(lambda buffer: torch.empty_like(buffer))
