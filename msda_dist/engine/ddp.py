"""Training with a whole copy of the model on every rank."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from msda_dist.collectives import is_alone
from msda_dist.data.batch import Batch
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.objective import Objective
from msda_dist.engine.optimiser import build_optimiser, parameter_groups, start_state
from msda_dist.engine.settings import OptimSettings
from msda_dist.engine.strategy import StepMetrics, on_host, section
from msda_dist.engine.world import World
from msda_dist.methods.base import Method


class Ddp:
    def __init__(
        self, objective: Objective, settings: OptimSettings, numerics: Numerics, world: World
    ) -> None:
        self.objective, self._clip, self._rank = objective, settings.clip, world.rank
        for parameter in objective.parameters():
            if parameter.dim() == 4 and numerics.channels_last:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self._groups = parameter_groups(objective.method)
        self._parameters = {n: p for group in self._groups.values() for n, p in group.items()}
        self.optimiser = build_optimiser(objective.method, settings, numerics.fused_optimiser)
        for parameter in self._parameters.values():
            start_state(self.optimiser, parameter, settings)
        self._scaler = torch.amp.GradScaler(world.device.type, enabled=numerics.precision == "fp16")
        self._wrapped: nn.Module = objective if is_alone() else wrap_in_ddp(objective)

    def update(self, batch: Batch, phase: int, measure: bool) -> StepMetrics:
        loss, losses, statistics = self._wrapped(batch, phase)
        with self.objective.backward_pass():
            self._scaler.scale(loss).backward()
        updated = self.objective.phases[phase].groups or tuple(self._groups)
        for name in self._groups.keys() - updated:
            for parameter in self._groups[name].values():
                parameter.grad = None
        norms = {}
        if measure or self._clip:
            self._scaler.unscale_(self.optimiser)
            norms = {name: self._norm(name) for name in self._groups if name in updated}
        if self._clip:
            total = torch.stack(list(norms.values())).norm()
            clip_grads_with_norm_(self._parameters.values(), self._clip, total)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.optimiser.zero_grad()
        return StepMetrics(losses, statistics, norms)

    def state(self) -> dict[str, Tensor]:
        if self._rank:
            return {}
        state = {f"model/{name}": t for name, t in self.objective.method.state_dict().items()}
        for name, parameter in self._parameters.items():
            for key, value in self.optimiser.state[parameter].items():
                state[f"optimiser/{name}/{key}"] = value
        for key, value in self._scaler.state_dict().items():
            state[f"scaler/{key}"] = torch.tensor(value)
        return {name: on_host(tensor) for name, tensor in state.items()}

    def load(self, state: dict[str, Tensor]) -> None:
        self.objective.method.load_state_dict(section(state, "model/"))
        for name, parameter in self._parameters.items():
            # In place, because the fused optimisers need the parameter's own strides.
            for key, value in self.optimiser.state[parameter].items():
                value.copy_(state[f"optimiser/{name}/{key}"])
        if scaler := section(state, "scaler/"):
            self._scaler.load_state_dict({key: value.item() for key, value in scaler.items()})

    def whole_method(self) -> Method:
        return self.objective.method

    def describe(self) -> dict[str, Any]:
        return {"strategy": "ddp", "zero_stage": None}

    def _norm(self, group: str) -> Tensor:
        return get_total_norm([p.grad for p in self._groups[group].values() if p.grad is not None])


def wrap_in_ddp(objective: Objective) -> DistributedDataParallel:
    # Buffers are not sent with every step: only rank 0's are ever evaluated or saved.
    known = inspect.signature(DistributedDataParallel).parameters
    buffers = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    return DistributedDataParallel(
        objective,
        gradient_as_bucket_view=True,
        find_unused_parameters=len(objective.phases) > 1,
        **{buffers: False},  # type: ignore[arg-type]
    )
