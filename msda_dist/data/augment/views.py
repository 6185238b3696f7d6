"""The weak and the strong view of a batch, uint8 [n, height, width, 3] in and out."""

import torch
from torch import Tensor

from msda_dist.data.augment.ops import OPERATIONS, Recolouring, Warp, warp
from msda_dist.data.augment.params import Round, unpack_strong
from msda_dist.data.images import GREY


def weak_view(images: Tensor, params: Tensor) -> Tensor:
    count, height, width, _ = images.shape
    if params.shape[1] > 3:
        images = warp(images, params[:, 3:].reshape(-1, 2, 3))
    down, across, flipped = params[:, :3].long().unsqueeze(2).unbind(1)

    def shifted(length: int, by: Tensor) -> Tensor:
        positions = torch.arange(length, device=images.device) + by
        return length - 1 - (length - 1 - positions.abs()).abs()

    rows, columns = shifted(height, down), shifted(width, across)
    columns = torch.where(flipped > 0, columns.flip(1), columns)
    lines = rows + height * torch.arange(count, device=images.device)[:, None]
    moved = images.flatten(0, 1).index_select(0, lines.flatten()).view(images.shape)
    return moved.gather(2, columns[:, None, :, None].expand(images.shape))


def strong_view(images: Tensor, params: Tensor) -> Tensor:
    geometry, cutout, rounds = unpack_strong(params)
    operate = operate_in_groups if images.is_cpu else operate_at_once
    images = weak_view(images, geometry)
    for chosen in rounds:
        images = operate(images, chosen)
    return images.masked_fill(box_mask(images, cutout), GREY)


def operate_in_groups(images: Tensor, chosen: Round) -> Tensor:
    """Apply each image's operation with the least arithmetic, which suits a CPU."""
    operations = [
        None if isinstance(operation, Warp) else operation for operation in OPERATIONS.values()
    ]
    groups: dict[Recolouring | None, list[int]] = {}
    for row, number in enumerate(chosen.operations.tolist()):
        groups.setdefault(operations[number], []).append(row)
    done = torch.empty_like(images)
    for operation, members in groups.items():
        rows = torch.tensor(members)
        group = images.index_select(0, rows)
        if operation:
            done.index_copy_(0, rows, operation.apply(group, chosen.magnitudes[rows]))
        else:
            done.index_copy_(0, rows, warp(group, chosen.matrices[rows]))
    return done


def operate_at_once(images: Tensor, chosen: Round) -> Tensor:
    """Apply every operation to every image, then select. Static shapes let a GPU compile it."""
    done = warp(images, chosen.matrices)
    for number, operation in enumerate(OPERATIONS.values()):
        if isinstance(operation, Recolouring):
            is_chosen = chosen.operations == number
            recoloured = operation.apply(
                images, torch.where(is_chosen, chosen.magnitudes, operation.usual[0])
            )
            done = torch.where(is_chosen.view(-1, 1, 1, 1), recoloured, done)
    return done


def box_mask(images: Tensor, boxes: Tensor) -> Tensor:
    """Return a mask [n, height, width, 1] that is true inside each box."""
    top, height, left, width = boxes.unsqueeze(2).unbind(1)
    y = torch.arange(images.shape[1], device=images.device) - top
    x = torch.arange(images.shape[2], device=images.device) - left
    return ((y >= 0) & (y < height))[:, :, None, None] & ((x >= 0) & (x < width))[:, None, :, None]
