"""From what the loader delivers to a method's batch. Pure tensor code, run on the device."""

from typing import NamedTuple

import torch
from torch import Tensor

from msda_dist.data.augment.views import strong_view, weak_view
from msda_dist.data.batch import Batch, Needs, Source, Target, View

_VIEWS = {"weak": weak_view, "strong": strong_view}


class Rows(NamedTuple):
    """A rank's samples from one side. Images past the last row of `facts` are mixing partners."""

    images: Tensor
    """uint8 [n, height, width, 3], or a frozen backbone's features [n, width]."""
    facts: Tensor
    """int64 [kinds, rows]: each view's keys, slots and ids; for the source also domains, labels,
    partners' labels and partners' rows. One tensor, because each costs a transfer."""
    params: dict[str, Tensor]
    """By view, and under `mix`."""


class HostBatch(NamedTuple):
    source: Rows
    target: Rows


def assemble(loaded: HostBatch, needs: Needs, progress: Tensor) -> Batch:
    """The batch has the dtype of `progress`."""
    source, target = loaded
    *keys, slots, ids, domains, labels, partner_labels, partners = map(torch.clone, source.facts)
    count = len(slots)
    shares = torch.ones_like(slots, dtype=progress.dtype)
    views: dict[str, View] = {}
    for name, view_keys in zip(needs.source, keys, strict=True):
        pixels = _view(source, name).to(progress.dtype)
        if name == "strong" and needs.mixing:
            others = pixels.index_select(0, partners)
            pixels, shares = needs.mixing.mix(pixels[:count], others, source.params["mix"])
        views[name] = View(as_input(pixels[:count]), view_keys)

    *keys, target_slots, target_ids = map(torch.clone, target.facts)
    target_views: dict[str, View] = {}
    for name, view_keys in zip(needs.target, keys, strict=True):
        pixels = _view(target, name).to(progress.dtype)
        target_views[name] = View(as_input(pixels), view_keys)
    return Batch(
        Source(views, slots, ids, domains, labels, partner_labels, shares),
        Target(target_views, target_slots, target_ids),
        progress,
    )


def as_input(pixels: Tensor) -> Tensor:
    """Real-valued [n, height, width, 3] from 0 to 255, as a network takes it: channels last."""
    return pixels if pixels.dim() == 2 else pixels.permute(0, 3, 1, 2) / 255


def _view(rows: Rows, name: str) -> Tensor:
    if rows.images.dim() == 2:
        return rows.images * rows.params[name]
    return _VIEWS[name](rows.images, rows.params[name])
