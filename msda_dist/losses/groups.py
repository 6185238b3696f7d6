"""Means over the global batch, as a whole or by domain or class. All of them carry gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from msda_dist.collectives import global_sum
from msda_dist.losses.precision import precise


class GroupMeans(NamedTuple):
    means: Tensor
    """The means [groups, ...]. A group that the batch lacks has 0."""
    counts: Tensor
    """The number of rows in each group."""

    @property
    def present(self) -> Tensor:
        return self.counts > 0

    def mean(self) -> Tensor:
        """The unweighted mean over the groups that the batch has."""
        return self.means.sum(0) / self.present.sum().clamp(min=1)


def group_means(values: Tensor, groups: Tensor, count: int) -> GroupMeans:
    """Average `values` [rows, ...] by `groups` [rows]. A row of group −1 is left out."""
    rows = precise(values).reshape(len(values), -1)
    members = (torch.arange(count, device=groups.device)[:, None] == groups).to(rows.dtype)
    sums = global_sum(torch.cat([members @ rows, members.sum(1, keepdim=True)], 1))
    counts = sums[:, -1].detach()
    means = sums[:, :-1] / counts[:, None].clamp(min=1)
    return GroupMeans(means.reshape(count, *values.shape[1:]), counts)


def global_mean(values: Tensor) -> Tensor:
    """The mean of `values` [rows, ...] over all ranks' rows."""
    return group_means(values, values.new_zeros(len(values)), 1).means[0]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` holds, or 0. Both must be the same on every rank."""
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)


def select_by_group(values: Tensor, groups: Tensor) -> Tensor:
    """`values[i, groups[i]]` for each row i of `values` [rows, groups, ...]."""
    return values[torch.arange(len(values), device=values.device), groups]
