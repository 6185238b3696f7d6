"""Training with a whole copy of the model on every rank."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from msda_dist.collectives import is_alone
from msda_dist.data.batch import Batch
from msda_dist.engine.gradient_averaging import GradientAveraging
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.objective import Objective
from msda_dist.engine.optimiser import build_optimiser, parameter_groups, start_state
from msda_dist.engine.settings import OptimSettings
from msda_dist.engine.strategy import StepMetrics, on_host, section
from msda_dist.engine.world import World
from msda_dist.errors import InputError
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
        # Only the host can hold back a method's state, so it must learn what fp16 has skipped.
        self._notes_skips = self._scaler.is_enabled() and not objective.state.is_empty
        self._has_updated = False
        self._wrapped: nn.Module = objective
        self._average_gradients: GradientAveraging | None = None
        if not is_alone() and len(objective.phases) > 1:
            self._average_gradients = GradientAveraging(objective)
        elif not is_alone():
            self._wrapped = wrap_in_ddp(objective)

    def update(self, batch: Batch, phase: int, measure: bool) -> StepMetrics:
        take_back_rows = self.objective.state.mark_queues() if self._notes_skips else None
        loss, losses, statistics = self._wrapped(batch, phase)
        with self.objective.backward_pass():
            self._scaler.scale(loss).backward()
        if self._wrapped is not self.objective:
            self._check_all_have_gradients()
        updated = self.objective.phases[phase].groups or tuple(self._groups)
        for name in self._groups.keys() - updated:
            for parameter in self._groups[name].values():
                parameter.grad = None
        if self._average_gradients:
            self._average_gradients()
        norms = {}
        if measure or self._clip:
            self._scaler.unscale_(self.optimiser)
            norms = {name: self._norm(name) for name in self._groups if name in updated}
        if self._clip:
            total = torch.stack(list(norms.values())).norm()
            clip_grads_with_norm_(self._parameters.values(), self._clip, total)
        scale = self._scaler.get_scale() if take_back_rows else 0
        self._scaler.step(self.optimiser)
        self._scaler.update()
        if take_back_rows and self._scaler.get_scale() < scale:
            take_back_rows()
        else:
            self._has_updated = True
        self.optimiser.zero_grad()
        return StepMetrics(losses, statistics, norms)

    def finish_step(self, batch: Batch, progress: float) -> None:
        if self._has_updated:
            self.objective.state.advance(batch, progress)
        self._has_updated = False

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

    def _check_all_have_gradients(self) -> None:
        """DDP would leave the others unaveraged, and fail in the next step."""
        if unused := [name for name, weight in self._parameters.items() if weight.grad is None]:
            raise InputError(
                f"{self.objective.method.name}'s loss does not use the weight {unused[0]}, and on "
                "several ranks every trained weight needs a gradient. Remove its module, or "
                "freeze it with requires_grad_(False)."
            )

    def _norm(self, group: str) -> Tensor:
        return get_total_norm([p.grad for p in self._groups[group].values() if p.grad is not None])


def wrap_in_ddp(objective: Objective, find_unused: bool = False) -> DistributedDataParallel:
    # Buffers are not sent with every step: only rank 0's are ever evaluated or saved.
    known = inspect.signature(DistributedDataParallel).parameters
    buffers = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    return DistributedDataParallel(
        objective,
        gradient_as_bucket_view=True,
        find_unused_parameters=find_unused,
        **{buffers: False},  # type: ignore[arg-type]
    )
