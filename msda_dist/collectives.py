"""Differentiable views of the global batch. In a single process they change nothing.

With them, a mean over a rank's own rows, averaged over ranks as DDP and DeepSpeed do with
gradients, has exactly the gradient that one process would compute on the whole batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import _functional_collectives as functional

# The second name is the one in torch 2.11.
_all_gather = getattr(functional, "all_gather_single_autograd", None) or (
    functional.all_gather_tensor_autograd
)


_forced = False
"""Only `make gpu-check` sets this, so that a job of one rank communicates as any other does."""


_apart = False


def is_alone() -> bool:
    return _apart or not dist.is_initialized() or (dist.get_world_size() == 1 and not _forced)


def world_size() -> int:
    return 1 if is_alone() else dist.get_world_size()


@contextmanager
def as_if_alone() -> Iterator[None]:
    """Within it, this rank is a job of its own, and no function here communicates."""
    global _apart
    before, _apart = _apart, True
    try:
        yield
    finally:
        _apart = before


def gather(rows: Tensor) -> Tensor:
    """All ranks' [rows, ...] as one [global rows, ...] in slot order. It carries gradient."""
    if is_alone():
        return rows
    return _all_gather(rows.contiguous(), 0, dist.group.WORLD)  # type: ignore[arg-type]


def gather_together(*tensors: Tensor) -> list[Tensor]:
    """Gather several tensors with equally many rows in one collective.

    All travel in the first one's dtype, so whole numbers must be exact in it: below 2**24 in fp32.
    """
    if is_alone():
        return list(tensors)
    columns = [each.reshape(len(each), -1).to(tensors[0].dtype) for each in tensors]
    gathered = gather(torch.cat(columns, 1)).split([each.shape[1] for each in columns], 1)
    return [
        rows.reshape(-1, *like.shape[1:]).to(like.dtype)
        for rows, like in zip(gathered, tensors, strict=True)
    ]


def all_reduce(value: Tensor) -> Tensor:
    """The sum of `value` over ranks, without gradient."""
    if is_alone():
        return value
    return functional.wait_tensor(functional.all_reduce(value, "sum", dist.group.WORLD))  # type: ignore[arg-type]


def global_sum(value: Tensor) -> Tensor:
    """The sum of `value` over ranks, with gradient."""
    return gather(value[None]).sum(0)


def local_slots(rows: Tensor) -> Tensor:
    """Where `gather` puts this rank's `rows`."""
    first = first_slot(len(rows))
    return torch.arange(first, first + len(rows), device=rows.device)


def first_slot(rows: int) -> int:
    """Where this rank's rows begin in the global batch, if every rank has that many."""
    return 0 if is_alone() else dist.get_rank() * rows
