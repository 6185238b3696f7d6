"""A network's blocks, such as its residual units: what is frozen, recomputed or compiled as one.

timm's `group_matcher` counts other blocks in ConvNeXt, Swin, RegNet and DenseNet. Using it would
change which weights a stored run trains, and torchvision's networks have none.
"""

from contextlib import suppress
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint

_LISTS = (nn.Sequential, nn.ModuleList)


def train_only_last(net: nn.Module, count: int) -> None:
    """Freeze all but the last `count` blocks.

    The stem counts as a block. Layers after the last block, such as a norm, belong to that one.
    """
    blocks = blocks_of(net)
    if count > len(blocks):
        return
    first_trained = next(blocks[-count].parameters()) if count else None
    for parameter in net.parameters():
        if parameter is first_trained:
            return
        parameter.requires_grad_(False)


def blocks_above(net: nn.Module) -> dict[nn.Parameter, int]:
    """Count, for each parameter, the blocks that come after its own."""
    starts = {next(block.parameters()) for block in blocks_of(net)}
    found, above = {}, len(starts)
    for parameter in net.parameters():
        above -= parameter in starts
        found[parameter] = above
    return found


def recompute_activations(net: nn.Module) -> None:
    """Keep only each block's input, and run the block again in the backward pass."""
    # timm's networks know where to cut themselves. Others lack the method, or assert against it.
    with suppress(AttributeError, AssertionError):
        net.set_grad_checkpointing()  # type: ignore[operator]
        return
    for block in blocks_of(net):
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def blocks_of(net: nn.Module) -> list[nn.Module]:
    return _members_of_lists(net) or [child for child in net.children() if _is_composite(child)]


def _members_of_lists(module: nn.Module) -> list[nn.Module]:
    """The composite members of lists. A stage, which holds a list of such members, is opened."""
    found = []
    for child in module.children():
        inner = _members_of_lists(child)
        if len(inner) < 2 and isinstance(module, _LISTS) and _is_composite(child):
            inner = [child]
        found += inner
    return found


def _is_composite(module: nn.Module) -> bool:
    return any(list(child.parameters()) for child in module.children())
