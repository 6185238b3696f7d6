"""What the engine asks of DDP and of DeepSpeed. Every rank must make each call."""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from msda_dist.data.batch import Batch
from msda_dist.engine.objective import Objective, Terms
from msda_dist.methods.base import Method


class StepMetrics(NamedTuple):
    """One rank's numbers from an update, still on the device."""

    losses: Terms
    statistics: Terms
    gradient_norms: Terms
    """Each parameter group's norm before clipping. It is empty unless it was asked for."""


class Strategy(Protocol):
    objective: Objective
    optimiser: torch.optim.Optimizer

    def update(self, batch: Batch, phase: int, measure: bool) -> StepMetrics: ...

    def finish_step(self, batch: Batch, progress: float) -> None:
        """After a step's last update, run the method's `after_step` and move its teachers."""

    def state(self) -> dict[str, Tensor]:
        """Rank 0 gets whole tensors, named `model/NAME`, `optimiser/NAME/KEY` and `scaler/KEY`."""

    def load(self, state: dict[str, Tensor]) -> None:
        """Take over a `state`, from either strategy and any number of ranks."""

    def whole_method(self) -> Method:
        """The method with all its weights on this rank, to be used without collectives."""

    def describe(self) -> dict[str, Any]:
        """`strategy` and `zero_stage`, as the live engine has them."""


def on_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def section(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}
