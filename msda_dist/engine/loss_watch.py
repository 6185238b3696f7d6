"""Every step's loss, kept on the device until the loop waits for it anyway, and then judged."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from msda_dist.engine.world import World
from msda_dist.errors import BadTraining
from msda_dist.runs.guards import Guards


class LossWatch:
    def __init__(self, steps: int, classes: int, world: World) -> None:
        self._steps, self._classes, self._world = steps, classes, world
        self._unread: dict[int, dict[str, Tensor]] = {}

    def add(self, step: int, losses: dict[str, Tensor]) -> None:
        self._unread[step] = losses

    def divergences(self, guards: Guards) -> Iterator[tuple[int, str]]:
        """The step and the reason, for each new step at which `guards` find the run diverged.

        A loss that is not finite is raised. All ranks call this, and read the same numbers.
        """
        unread, self._unread = self._unread, {}
        if not unread:
            return
        values = torch.stack([loss for losses in unread.values() for loss in losses.values()])
        columns = iter(np.array(self._world.all_gather(values.tolist())).T)
        for step, losses in unread.items():
            by_rank = {name: next(columns) for name in losses}
            is_bad = ~np.isfinite(list(by_rank.values()))  # [terms, ranks]
            if is_bad.any():
                terms = ", ".join(np.array(list(losses))[is_bad.any(1)])
                reason = f"The loss was not finite at step {step}, in: {terms}."
                failure = BadTraining(reason, step, guards.trouble_since)
                failure.ranks = tuple(np.flatnonzero(is_bad.any(0)).tolist())
                raise failure
            means = {name: float(each.mean()) for name, each in by_rank.items()}
            if found := guards.divergence(step, self._steps, means, self._classes):
                yield step, found
