"""Supervised contrastive learning on mixed samples, against the whole global batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from msda_dist.collectives import gather_together, local_slots
from msda_dist.losses.precision import precise


def interpolated_contrastive(
    embeddings: Tensor,
    labels: Tensor,
    partner_labels: Tensor,
    shares: Tensor,
    temperature: float,
    groups: int = 1,
    images: Tensor | None = None,
    queued: Sequence[Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """CMSDA's L_iscl for this process's `embeddings` [rows, width], which have unit length.

    The other tensors are [rows]. In a process group, every process must hold equally many rows.
    With several `groups`, the global batch is cut into that many, and rows meet only within one.
    Returns the loss, and the share of rows with a true positive: a row of their dominant label that
    another image dominates. `images` numbers those images; by default all are distinct.

    `queued` has further rows to contrast with, as positives and as negatives: their embeddings,
    their dominant labels, and a mask of those that count. Each is taken for another image.
    """
    z = precise(embeddings)
    dominant = torch.where(shares >= 0.5, labels, partner_labels)
    images = local_slots(z) if images is None else images
    all_z, all_dominant, all_images = gather_together(z, dominant, images)
    rows, columns = local_slots(z)[:, None], torch.arange(len(all_z), device=z.device)
    others = (rows != columns) & (rows * groups // len(all_z) == columns * groups // len(all_z))
    is_another_image = others & (images[:, None] != all_images)
    if queued is not None:
        queued_z, queued_labels, filled = queued
        all_z = torch.cat([all_z, queued_z.to(z.dtype)])
        all_dominant = torch.cat([all_dominant, queued_labels])
        others = torch.cat([others, filled.expand(len(z), -1)], 1)
        is_another_image = torch.cat([is_another_image, filled.expand(len(z), -1)], 1)

    similarity = precise(z @ all_z.T) / temperature
    log_probability = similarity.masked_fill(~others, -1e30).log_softmax(1)

    def contrastive(label: Tensor) -> Tensor:
        positives = others & (label[:, None] == all_dominant)
        return -log_probability.masked_fill(~positives, 0).sum(1) / positives.sum(1).clamp(min=1)

    loss = (shares * contrastive(labels) + (1 - shares) * contrastive(partner_labels)).mean()
    is_true = is_another_image & (dominant[:, None] == all_dominant)
    return loss, is_true.any(1).to(z.dtype).mean()
