"""What a method asks of the data, and the batch that it gets. Every tensor has a row per slot."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor
from torch.utils._pytree import register_pytree_node

from msda_dist.data.augment.mix import Mixing

ViewName = Literal["weak", "strong"]


@dataclass(frozen=True)
class Needs:
    source: tuple[ViewName, ...]
    target: tuple[ViewName, ...] = ()
    mixing: Mixing | None = None
    """How the source's strong view is mixed."""


class View(NamedTuple):
    images: Tensor
    """[rows, 3, height, width] from 0 to 1, or a frozen backbone's features [rows, width]."""
    keys: Tensor
    """Each row's random key, for `keyed_uniform`."""


class LabelledStream(NamedTuple):
    views: dict[str, View]
    slots: Tensor
    """Each row's place in the global batch."""
    ids: Tensor
    domains: Tensor
    labels: Tensor
    partner_labels: Tensor
    """The labels of the images that are mixed into the strong view; without mixing, `labels`."""
    shares: Tensor
    """How much of the strong view is the row's own image."""


class UnlabelledStream(NamedTuple):
    """The target's stream, which has no labels, so that no method can read them."""

    views: dict[str, View]
    slots: Tensor
    ids: Tensor


Stream = LabelledStream | UnlabelledStream


class Batch:
    """A rank's rows of one step, as named streams. Every batch has `source` and `target`.

    `progress` is the fraction of training done, as a 0-dim tensor so that compiled code takes any
    value.
    """

    def __init__(
        self, source: LabelledStream, target: UnlabelledStream, progress: Tensor, **streams: Stream
    ) -> None:
        self.source, self.target, self.progress = source, target, progress
        self.streams: dict[str, Stream] = {"source": source, "target": target, **streams}


register_pytree_node(
    Batch,
    lambda batch: ([*batch.streams.values(), batch.progress], [*batch.streams, "progress"]),
    lambda values, names: Batch(**dict(zip(names, values, strict=True))),
)
