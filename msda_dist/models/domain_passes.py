"""Passing each source's rows through a network on their own, for BatchNorm to see one domain."""

from dataclasses import dataclass

import torch
from torch import Tensor

from msda_dist.collectives import first_slot
from msda_dist.models.micro_batches import Pass


@dataclass(frozen=True)
class DomainPasses:
    """The sources take turns at the slots, so every `count`th row is of the same one.

    A pass thus has a fixed shape, though which source it holds changes with the step.
    """

    count: int
    groups: int
    """The number of ghost groups in this rank's rows. Each group is split as a rank would be."""
    is_synced: bool
    """Whether ranks share their statistics, and so must all pass the same source at once."""

    def __call__(self, run: Pass, images: Tensor, keys: Tensor) -> Tensor:
        """The outputs of `run`, in the rows' own order."""
        if self.count == 1:
            return run(images, keys)
        first = first_slot(len(keys)) if self.is_synced else 0
        turns = [(number - first) % self.count for number in range(self.count)]

        def rows(values: Tensor, turn: int) -> Tensor:
            return values.unflatten(0, (self.groups, -1))[:, turn :: self.count].flatten(0, 1)

        outputs = torch.cat([run(rows(images, turn), rows(keys, turn)) for turn in turns])
        places = torch.arange(len(keys), device=keys.device)
        return outputs[torch.cat([rows(places, turn) for turn in turns]).argsort()]
