"""Passing a batch through a network a few rows at a time, to hold fewer activations."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from msda_dist.models.norm import flattened, learning_norms, overwrite, running_statistics

Pass = Callable[[Tensor, Tensor | None], Tensor]
"""A function from images and their keys to an output with a row for each."""


def in_micro_batches(
    run: Pass, net: nn.Module, count: int, images: Tensor, keys: Tensor | None
) -> Tensor:
    """Call `run(images, keys)` in `count` pieces, and keep nothing of them but the outputs.

    The loss therefore still sees every row. The backward pass then runs each piece again, one after
    another. Every piece starts from the same running statistics of `net`, which end as the mean of
    the pieces' results, just as they would if each piece were on a rank of its own.
    """
    statistics = running_statistics(net)
    counters = [norm.get_buffer("num_batches_tracked")[None] for norm in learning_norms(net)]
    start, counted, ends, outputs = flattened(statistics), flattened(counters), [], []
    pieces_of_keys = [None] * count if keys is None else keys.tensor_split(count)
    for piece in zip(images.tensor_split(count), pieces_of_keys, strict=True):
        overwrite(statistics, start)
        overwrite(counters, counted)
        outputs.append(checkpoint(run, *piece, use_reentrant=False))
        ends.append(flattened(statistics))
    overwrite(statistics, torch.stack(ends).mean(0))
    return torch.cat(outputs)
