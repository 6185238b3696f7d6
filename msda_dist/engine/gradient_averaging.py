"""Averaging gradients over ranks for a method whose phases each give some weights a gradient.

DDP would have to search every phase's graph for the others, wait for the device when it found
some, and warn when it found none. After the backward pass, there is nothing to search for.
"""

from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn

_FIRST_BUCKET_BYTES, _BUCKET_BYTES = 2**20, 25 * 2**20
"""DDP's sizes. The buckets decide the order of sums, and so the last bits of a stored run."""


class GradientAveraging:
    def __init__(self, module: nn.Module) -> None:
        for parameter in module.parameters():
            whole = parameter.detach().contiguous()
            dist.broadcast(whole, 0)
            parameter.detach().copy_(whole)
        trained = (parameter for parameter in module.parameters() if parameter.requires_grad)
        self._buckets = [_laid_flat(bucket) for bucket in _buckets(trained)]

    def __call__(self) -> None:
        """Every rank must have gradients for the same weights. A bucket without any is not sent."""
        transfers = []
        for flat, views in self._buckets:
            if used := [parameter for parameter in views if parameter.grad is not None]:
                torch._foreach_copy_([views[each] for each in used], [each.grad for each in used])  # type: ignore[misc]
                for parameter in used:
                    parameter.grad = views[parameter]
                flat.mul_(1 / dist.get_world_size())
                transfers.append(dist.all_reduce(flat, async_op=True))
        for transfer in transfers:
            transfer.wait()


def _buckets(parameters: Iterable[nn.Parameter]) -> Iterator[list[nn.Parameter]]:
    bucket, room = [], _FIRST_BUCKET_BYTES
    for parameter in parameters:
        bucket.append(parameter)
        if (room := room - parameter.nbytes) <= 0:
            yield bucket
            bucket, room = [], _BUCKET_BYTES
    if bucket:
        yield bucket


def _laid_flat(bucket: list[nn.Parameter]) -> tuple[Tensor, dict[nn.Parameter, Tensor]]:
    """One vector, and each weight's view of it. A fused optimiser needs the weight's strides."""
    sizes = [parameter.numel() for parameter in bucket]
    flat = bucket[0].new_zeros(sum(sizes))
    pieces = zip(bucket, flat.split(sizes), strict=True)
    return flat, {each: piece.as_strided(each.shape, each.stride()) for each, piece in pieces}
