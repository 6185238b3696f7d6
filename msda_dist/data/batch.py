"""What a method asks of the data, and the batch that it gets. Every tensor has a row per slot."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from msda_dist.data.augment.mix import Mixing

ViewName = Literal["weak", "strong"]


@dataclass(frozen=True)
class Needs:
    source: tuple[ViewName, ...]
    target: tuple[ViewName, ...] = ()
    mixing: Mixing | None = None
    """Applied to the source's strong view."""


class View(NamedTuple):
    images: Tensor
    """[rows, 3, height, width], from 0 to 1."""
    keys: Tensor
    """The rows' own randomness, for `keyed_uniform`."""


class Source(NamedTuple):
    views: dict[str, View]
    slots: Tensor
    """Each row's place in the global batch."""
    ids: Tensor
    domains: Tensor
    labels: Tensor
    partner_labels: Tensor
    """The labels of the images mixed into the strong view; without mixing, `labels`."""
    shares: Tensor
    """How much of the strong view is the row's own image."""


class Target(NamedTuple):
    """It has no labels, so no method can read them."""

    views: dict[str, View]
    slots: Tensor
    ids: Tensor


class Batch(NamedTuple):
    source: Source
    target: Target
    progress: Tensor
    """The fraction of training done, as a 0-dim tensor so that compiled code takes any value."""
