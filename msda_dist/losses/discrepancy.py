"""Distances between domains' features, and between classifiers' predictions."""

import torch
from torch import Tensor

from msda_dist.losses.groups import group_means, masked_mean
from msda_dist.losses.precision import precise

_BANDWIDTHS = 0.25, 0.5, 1, 2, 4
_EPSILON = 1e-8


def disagreement(logits: Tensor, other_logits: Tensor) -> Tensor:
    """The mean absolute difference of two heads' probabilities, from logits [..., classes]."""
    return (precise(logits).softmax(-1) - precise(other_logits).softmax(-1)).abs().mean()


def moment_distance(features: Tensor, domains: Tensor, count: int) -> Tensor:
    """M³SDA's MD among `count` domains. A variance needs two of a domain's rows."""
    means, rows = group_means(features, domains, count)
    spreads = group_means((features - means[domains]).square(), domains, count).means
    variances = spreads * (rows / (rows - 1).clamp(min=1))[:, None]

    def between_pairs(moments: Tensor, usable: Tensor) -> Tensor:
        distances = ((moments[:, None] - moments).square().sum(2) + _EPSILON).sqrt()
        return masked_mean(distances, (usable[:, None] & usable).triu(1))

    return (between_pairs(means, rows > 0) + between_pairs(variances, rows > 1)) / 2


def squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """The distances [..., n, m] between rows [..., n, width] and columns [..., m, width]."""
    lengths = rows.square().sum(-1)[..., None] + columns.square().sum(-1)[..., None, :]
    return (lengths - 2 * rows @ columns.mT).clamp(min=0)


def squared_mmd(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """MMD² [sets] between the `points` [sets, rows, width] that two masks [sets, rows] select.

    The kernel is a sum of Gaussians, whose widths follow the members' mean squared distance.
    """
    points = precise(points)
    distances = squared_distances(points, points)
    a, b = first.to(points.dtype), second.to(points.dtype)
    members, size = (a + b)[:, :, None] * (a + b)[:, None], (a + b).sum(1)
    scale = (distances.detach() * members).sum((1, 2)) / (size * (size - 1)).clamp(min=1)
    scaled = distances / scale.clamp(min=_EPSILON)[:, None, None]
    kernel = torch.stack([torch.exp(-scaled / width) for width in _BANDWIDTHS]).sum(0)
    signs = a / a.sum(1, keepdim=True).clamp(min=1) - b / b.sum(1, keepdim=True).clamp(min=1)
    return (signs[:, :, None] * kernel * signs[:, None]).sum((1, 2))
