"""Agreeing on flags while a step runs, so that neither the device nor the network is awaited."""

from collections.abc import Callable

import torch
import torch.distributed as dist

from msda_dist.collectives import is_alone
from msda_dist.engine.world import World


class Vote:
    """It is cast when made, and travels between the hosts in the background."""

    def __init__(self, world: World, flags: Callable[[], list[bool]]) -> None:
        self._flags, self._sending = flags, None
        if not is_alone():
            self._votes = torch.tensor(flags(), dtype=torch.int32)
            self._sending = dist.all_reduce(self._votes, group=world.host_group, async_op=True)

    def result(self) -> list[bool]:
        """For each flag, whether some rank raised it. A single process reads them only now."""
        if self._sending is None:
            return self._flags()
        self._sending.wait()
        return self._votes.bool().tolist()
