"""Sending what the loader delivers to the device, and making a method's batch of it there."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from msda_dist import devices
from msda_dist.data.augment.mix import Mixing
from msda_dist.data.batch import Batch, LabelledStream, Stream, UnlabelledStream, View
from msda_dist.data.loading.decoding import Encoded
from msda_dist.data.loading.inputs import Inputs


class HostStream(NamedTuple):
    """A rank's samples of one stream. Any values past the last slot's are mixing partners."""

    values: Any
    """A tensor. Until it is on the device, it may be `Encoded` or a cache's `Lookup`."""
    names: list[str]
    packed: Tensor
    """int64 [names, rows]. The fields share one tensor, because each tensor costs a transfer."""
    view_params: dict[str, Tensor]
    mix_params: Tensor | None

    def fields(self) -> dict[str, Tensor]:
        return dict(zip(self.names, map(torch.clone, self.packed), strict=True))


HostBatch = dict[str, HostStream]


def to_device(batch: HostBatch, device: torch.device) -> HostBatch:
    if not devices.is_gpu(device):
        return _decoded(batch, device)

    def copy() -> HostBatch:
        copied = tree_map_only(Tensor, lambda each: each.to(device, non_blocking=True), batch)
        return _decoded(copied, device)

    return devices.on_copy_stream(device, copy)


def _decoded(batch: HostBatch, device: torch.device) -> HostBatch:
    return tree_map_only(Encoded, lambda encoded: encoded.decode(device), batch)


def assemble(
    batch: HostBatch, inputs: type[Inputs], mixing: Mixing | None, progress: Tensor
) -> Batch:
    """The batch has the dtype of `progress`."""
    streams: dict[str, Any] = {
        name: _stream(each, inputs, mixing, progress.dtype) for name, each in batch.items()
    }
    return Batch(progress=progress, **streams)


def _stream(
    host: HostStream, inputs: type[Inputs], mixing: Mixing | None, dtype: torch.dtype
) -> Stream:
    fields, views = host.fields(), {}
    shares = torch.ones_like(fields["slots"], dtype=dtype)
    for name, params in host.view_params.items():
        values = inputs.augment(name, host.values, params).to(dtype)
        images = values[: len(shares)]
        if name == "strong" and mixing and host.mix_params is not None:
            partners = values.index_select(0, fields["partner_rows"])
            images, shares = mixing.mix(images, partners, host.mix_params)
        views[name] = View(inputs.for_model(images), fields[f"{name}_keys"])
    if "labels" not in fields:
        return UnlabelledStream(views, slots=fields["slots"], ids=fields["ids"])
    named = "slots", "ids", "domains", "labels", "partner_labels"
    return LabelledStream(views, **{name: fields[name] for name in named}, shares=shares)
