"""Training under DeepSpeed, which can share out optimiser state, gradients and weights."""

import copy
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from msda_dist import devices
from msda_dist.data.batch import Batch
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.objective import Objective
from msda_dist.engine.optimiser import build_optimiser, moments, parameter_groups, start_state
from msda_dist.engine.settings import EngineSettings, OptimSettings
from msda_dist.engine.strategy import StepMetrics, on_host, section
from msda_dist.engine.weight_access import WeightAccess
from msda_dist.engine.world import World
from msda_dist.errors import InputError, first_line
from msda_dist.methods.base import Method
from msda_dist.models.backbone import backbones


def check_supported(settings: EngineSettings, numerics: Numerics, method: Method) -> None:
    if find_spec("deepspeed") is None:
        raise InputError(
            "DeepSpeed is not installed. It comes with this package's `deepspeed` extra; or set "
            "engine.strategy=ddp."
        )
    if numerics.precision in ("fp16", "fp64"):
        # With fp32 weights, DeepSpeed changes the loss scale between one group's update and the
        # next, and clips before it unscales.
        raise InputError(
            f"engine.precision={numerics.precision} does not work under DeepSpeed. Use bf16 or "
            "fp32, or set engine.strategy=ddp."
        )
    if settings.zero_stage == 3 and numerics.compile_backend:
        raise InputError(
            "ZeRO stage 3 fetches weights in hooks that cannot be compiled. Set "
            "engine.compile=false, or engine.zero_stage=2."
        )
    if any(phase.groups for phase in method.phases()):
        raise InputError(
            f"{method.name} has phases that update only some weights, and DeepSpeed moves every "
            "weight in each. Set engine.strategy=ddp."
        )
    if settings.zero_stage == 3 and method.double_backward:
        raise InputError(
            f"{method.name} has a double backward, which ZeRO stage 3's hooks cannot follow. Set "
            "engine.zero_stage=2."
        )


class Zero:
    """DeepSpeed sees an fp32 model. Mixed precision stays inside the backbones, as under DDP."""

    def __init__(
        self, objective: Objective, settings: OptimSettings, config: dict[str, Any], world: World
    ) -> None:
        self.objective, self._world, self._moments = objective, world, moments(settings)
        self._deepspeed = _import_deepspeed(world.device)
        # DeepSpeed's clone of the group would ignore engine.timeout, and outlive this job.
        self._deepspeed.utils.groups._WORLD_GROUP = dist.group.WORLD
        self._groups = parameter_groups(objective.method)
        self._parameters = {n: p for group in self._groups.values() for n, p in group.items()}
        method, stage = objective.method, config["zero_optimization"]["stage"]
        self._is_sharded = stage == 3
        # The conformance suite compares the built-in methods with DDP. A user's is checked here.
        is_checked = stage > 0 and method.source is not None
        self._unchecked = set(range(len(objective.phases) if is_checked else 0))
        if self._is_sharded or is_checked:
            self._outline = copy.deepcopy(method).to("meta")
        if is_checked:
            method.remember = partial(self._remember, method.remember)  # type: ignore[method-assign]
        self.optimiser = build_optimiser(objective.method, settings)
        try:
            self._engine, *_ = self._deepspeed.initialize(
                model=objective, optimizer=self.optimiser, config=config
            )
        except (ValueError, AssertionError, TypeError) as error:
            reason = " ".join(str(error).splitlines()[:3]) or first_line(error)
            raise InputError(
                f"DeepSpeed refused its config ({reason}). Check engine.deepspeed_config."
            ) from None
        # DeepSpeed links its view of the state after the first group's first update, and so
        # would miss the other groups'.
        for group in self.optimiser.param_groups:
            for partition in group["params"]:
                start_state(self.optimiser, partition, settings)

    def update(self, batch: Batch, phase: int, measure: bool) -> StepMetrics:
        if phase in self._unchecked:
            self._check_weight_access(lambda method: method.phases()[phase].loss(batch))
            self._unchecked.remove(phase)
        loss, losses, statistics = self._engine(batch, phase)
        with self.objective.backward_pass():
            self._engine.backward(loss)
        norms = self._gradient_norms() if measure else {}
        self._engine.step()
        return StepMetrics(losses, statistics, norms)

    @torch.no_grad()
    def finish_step(self, batch: Batch, progress: float) -> None:
        state = self.objective.state
        with self._held_whole(state.weights if self._is_sharded else []):
            state.advance(batch, progress)
            if state.has_hook:  # ZeRO's next update starts from its own copy of each weight.
                for parameter in self._parameters.values():
                    self._set_own_share(parameter, None, parameter.data)

    def state(self) -> dict[str, Tensor]:
        state = {}

        def keep(name: str, tensor: Tensor) -> None:
            if self._world.rank == 0:
                state[name] = on_host(tensor)

        for name, tensor in self.objective.method.state_dict(keep_vars=True).items():
            with self._gathered(tensor):
                keep(f"model/{name}", tensor)
        for name, parameter in self._parameters.items():
            for key in self._moments:
                keep(f"optimiser/{name}/{key}", self._moment(parameter, key))
            for count in self._step_counts()[:1]:
                keep(f"optimiser/{name}/step", count)
        return state

    @torch.no_grad()
    def load(self, state: dict[str, Tensor]) -> None:
        weights = section(state, "model/")
        for name, tensor in self.objective.method.state_dict(keep_vars=True).items():
            with self._gathered(tensor, modifier_rank=0):
                tensor.copy_(weights[name])
        for name, parameter in self._parameters.items():
            self._set_own_share(parameter, None, weights[name])
            for key in self._moments:
                self._set_own_share(parameter, key, state[f"optimiser/{name}/{key}"])
        for count in self._step_counts():
            count.copy_(state[f"optimiser/{next(iter(self._parameters))}/step"])

    def whole_method(self) -> Method:
        """At stage 3 this is a plain copy, because there a forward pass is itself a collective."""
        return self._plain_copy() if self._is_sharded else self.objective.method

    def describe(self) -> dict[str, Any]:
        return {"strategy": "deepspeed", "zero_stage": int(self._engine.zero_optimization_stage())}

    @torch.no_grad()
    def _plain_copy(self) -> Method:
        whole = copy.deepcopy(self._outline).to_empty(device=self._world.device)
        copies = dict(whole.named_parameters()) | dict(whole.named_buffers())
        method = self.objective.method
        for name, tensor in (*method.named_parameters(), *method.named_buffers()):
            with self._gathered(tensor):
                copies[name].copy_(tensor)
        return whole

    def _remember(self, remember: Callable[..., None], *arguments: Any) -> None:
        self._check_weight_access(lambda method: method.remember(*arguments))
        remember(*arguments)

    def _check_weight_access(self, work: Callable[[Method], Any]) -> None:
        """Try `work` on a copy, and refuse it if ZeRO would give another result than DDP."""
        method, device = self._plain_copy(), self._world.device
        for backbone in backbones(method).values():
            backbone.compiled_pass = None  # It would run the original.
        access = WeightAccess(method)
        with torch.random.fork_rng([device] if devices.is_gpu(device) else []):
            access.watch(lambda: work(method))
        if lost := access.written & self._parameters.keys():
            raise InputError(
                f"{method.name} changes the trained weight {min(lost)} itself, and ZeRO would undo "
                "that. Set engine.strategy=ddp, or change it in after_step."
            )
        if self._is_sharded and (absent := access.written | access.read_outside):
            raise InputError(
                f"{method.name} uses the weight {min(absent)} outside its module, and at ZeRO "
                "stage 3 it is not there. Set engine.zero_stage=2, or use it in after_step. For an "
                "averaged teacher, use msda_dist.extending.Teacher."
            )

    def _gradient_norms(self) -> dict[str, Tensor]:
        """One all-reduce for all tensors, where DeepSpeed's own getter makes one for each."""
        shares = (map(self._own_gradient, group.values()) for group in self._groups.values())
        norms = [get_total_norm([each for each in share if each is not None]) for share in shares]
        squares = torch.stack([norm.to(self._world.device) for norm in norms]).square()
        if self._engine.zero_optimization():
            dist.all_reduce(squares)
        return dict(zip(self._groups, squares.sqrt(), strict=True))

    def _own_gradient(self, parameter: Any) -> Tensor | None:
        """This rank's share, if it has one. At stage 0 every rank has the whole."""
        if self._is_sharded:
            return self._deepspeed.utils.safe_get_local_grad(parameter)
        if not self._engine.zero_optimization():
            return parameter.grad
        share = parameter._hp_mapping
        return share.get_lp_grad_fragment(parameter._index_in_param_group) if share else None

    def _gathered(self, tensor: Tensor, modifier_rank: int | None = None) -> Any:
        enabled = self._is_sharded and isinstance(tensor, nn.Parameter)
        return self._deepspeed.zero.GatheredParameters([tensor], modifier_rank, enabled=enabled)

    @contextmanager
    def _held_whole(self, weights: list[Any]) -> Iterator[None]:
        """Gather `weights` to be changed. Marked as in use, they outlast their module's pass."""
        with self._deepspeed.zero.GatheredParameters(weights, modifier_rank=0):
            for weight in weights:
                weight.ds_active_sub_modules.add(self)
            try:
                yield
            finally:
                for weight in weights:
                    weight.ds_active_sub_modules.discard(self)

    def _moment(self, parameter: nn.Parameter, key: str) -> Tensor:
        whole = self._deepspeed.utils.safe_get_full_optimizer_state(parameter, key)
        return self.optimiser.state[parameter][key] if whole is None else whole

    def _step_counts(self) -> list[Tensor]:
        return [state["step"] for state in self.optimiser.state.values() if "step" in state]

    def _set_own_share(self, parameter: nn.Parameter, key: str | None, whole: Tensor) -> None:
        """Set this rank's share of a moment or, with no `key`, of the master weights."""
        tools, whole = self._deepspeed.utils, whole.to(self._world.device)
        if self._is_sharded:
            # Its setter for whole tensors fails on those that the ranks do not divide.
            padded = F.pad(whole.flatten(), (0, -whole.numel() % self._world.size))
            partition = padded.chunk(self._world.size)[self._world.rank]
            if key:
                tools.safe_set_local_optimizer_state(parameter, partition, key)
            else:
                tools.safe_set_local_fp32_param(parameter, partition)
        elif not key:
            tools.safe_set_full_fp32_param(parameter, whole)
        elif self._engine.zero_optimization():
            tools.safe_set_full_optimizer_state(parameter, whole, key)
        else:
            self.optimiser.state[parameter][key].copy_(whole)


def _import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ.setdefault("LOCAL_RANK", "0")
    with redirect_stdout(sys.stderr):
        import deepspeed
    # On a CPU it would spend a minute compiling a shared-memory transport that training never uses.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.utils.logger.setLevel(logging.ERROR)
    # It calls torch by older names, which would be reported on every step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    return deepspeed
