"""Sending a step's data to the training device, without waiting for it."""

from functools import cache

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from msda_dist.data.loading.assembly import HostBatch
from msda_dist.data.loading.device_decoding import Encoded


def to_device(loaded: HostBatch, device: torch.device) -> HostBatch:
    """The host runs ahead of a GPU, so work on a stream of its own overlaps the step before.

    Each stream has its own pool of memory, so decoding waits only for this one.
    """
    if device.type != "cuda":
        return _decoded(loaded, device)
    compute, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        loaded = tree_map_only(torch.Tensor, lambda t: t.to(device, non_blocking=True), loaded)
        loaded = _decoded(loaded, device)
    compute.wait_stream(copying)
    for leaf in tree_leaves(loaded):
        if isinstance(leaf, torch.Tensor):
            leaf.record_stream(compute)  # Or the next copy could reuse its memory too soon.
    return loaded


def _decoded(loaded: HostBatch, device: torch.device) -> HostBatch:
    return tree_map_only(Encoded, lambda encoded: encoded.decode(device), loaded)


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
