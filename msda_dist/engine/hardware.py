"""What `auto` means on the machine at hand: precision, compilation and loader workers."""

import os
import resource
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from msda_dist import devices
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.threads import local_ranks
from msda_dist.engine.toolchain import find_compiler, lacking_to_compile
from msda_dist.engine.world import rank_count
from msda_dist.errors import InputError
from msda_dist.storage.cache import cache_home

Function = TypeVar("Function", bound=Callable)

_STEPS_TO_COMPILE_THE_NETWORK, _STEPS_TO_COMPILE_PARTS = 4000, 500
"""docs/gpu.md has the reasons."""
_SHAPES_OF_A_PART = 64
_BATCHES_OF_A_WORKER = 3
"""How many batches a loader worker holds in shared memory at once."""
_MAX_WORKERS = 12
SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Numerics:
    precision: str
    compile_backend: str | None
    cuda_graphs: bool = False
    channels_last: bool = True
    fused_optimiser: bool = True
    fast_convolutions: bool = True
    """Winograd and patch convolutions, on a CPU. Only `msda bench` turns these last three off."""
    compile_scope: str = "auto"
    small_parts_backend: str | None = None
    """The backend for augmentation and ghost groups, in a run too short to compile its network."""

    @property
    def dtype(self) -> torch.dtype:
        """The type of parameters, inputs and losses."""
        return torch.float64 if self.precision == "fp64" else torch.float32

    @property
    def low_precision(self) -> torch.dtype | None:
        return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.precision)

    @property
    def parts_backend(self) -> str | None:
        """What compiles augmentation, ghost groups and blocks."""
        return self.compile_backend or self.small_parts_backend

    def compiled(self, function: Function) -> Function:
        """The step, or a pass of it, as one graph of static shapes, if this run compiles."""
        if self.compile_backend:
            # Cutting the graph at DDP's buckets hides their all-reduces, but then every start
            # traces it again. That pays only over a network.
            torch._dynamo.config.optimize_ddp = rank_count() > local_ranks()
        mode = "reduce-overhead" if self.cuda_graphs else None
        return _compiled(function, self.compile_backend, mode)

    def compiled_block(self, function: Function) -> Function:
        """DDP's all-reduces start between blocks, so no graph need be cut."""
        torch._dynamo.config.optimize_ddp = False
        return self.compiled_part(function)

    def compiled_part(self, function: Function) -> Function:
        return _compiled(function, self.parts_backend, None)


def _compiled(function: Function, backend: str | None, mode: str | None) -> Function:
    if not backend:
        return function
    _keep_compiled_code()
    settings = torch._dynamo.config
    settings.recompile_limit = max(settings.recompile_limit, _SHAPES_OF_A_PART)
    return torch.compile(  # type: ignore[return-value]
        function, backend=backend, mode=mode, fullgraph=True, dynamic=False
    )


def _keep_compiled_code() -> None:
    """Torch's default is the temporary folder, which a reboot or a new pod empties."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    if cache_dir() == default_cache_dir():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_home() / "compiled")


def choose_numerics(settings: EngineSettings, device: torch.device, steps: int) -> Numerics:
    precision: str = settings.precision
    if precision == "auto":
        fast = devices.fast_precisions(device)
        precision = next(each for each in fast if each != "fp16" or settings.strategy == "ddp")
    compiled = settings.compile
    graphs = settings.cuda_graphs and devices.is_gpu(device)
    if graphs and not (compiled and settings.compile_backend == "inductor"):
        raise InputError("engine.cuda_graphs=true needs engine.compile=true, with Inductor.")
    if graphs and settings.compile_scope == "blocks":
        raise InputError("A CUDA graph replays the whole step. Set engine.compile_scope=step.")
    parts = False
    if compiled == "auto":
        parts = repays_compiling(settings, device, steps) and compiler(device) is not None
        compiled = parts and (graphs or _passes(settings, steps) >= _STEPS_TO_COMPILE_THE_NETWORK)
    elif compiled and settings.compile_backend == "inductor":
        _check_compiling_works(device)
    return Numerics(
        precision,
        settings.compile_backend if compiled else None,
        graphs and bool(compiled),
        compile_scope=settings.compile_scope,
        small_parts_backend=settings.compile_backend if parts and not compiled else None,
    )


def repays_compiling(settings: EngineSettings, device: torch.device, steps: int) -> bool:
    """Whether `auto` compiles anything."""
    if not devices.is_gpu(device) or (
        settings.strategy == "deepspeed" and settings.zero_stage == 3
    ):
        return False
    return settings.cuda_graphs or _passes(settings, steps) >= _STEPS_TO_COMPILE_PARTS


def _passes(settings: EngineSettings, steps: int) -> int:
    """The whole run's length decides, so that a resume computes as the first start did.

    Each micro-batch gains as much as a step does.
    """
    return steps * settings.micro_batches


def _check_compiling_works(device: torch.device) -> None:
    if lack := lacking_to_compile(device):
        raise InputError(
            f"engine.compile=true cannot work here: {lack.what}. {lack.fix}, or set "
            "engine.compile=false."
        )


def compiler(device: torch.device) -> str | None:
    """The program that `torch.compile` would run, if it has all that it needs."""
    return None if lacking_to_compile(device) else find_compiler(device)


def choose_workers(setting: int | str, device: torch.device, batch_bytes: int = 0) -> int:
    """`auto` takes no more workers than can pass their batches through `/dev/shm`."""
    if isinstance(setting, int):
        return setting
    wanted = min(_MAX_WORKERS, max(1, cores_per_rank() - 1)) if devices.is_gpu(device) else 0
    return workers_that_fit(wanted, batch_bytes)


def workers_that_fit(wanted: int, batch_bytes: int) -> int:
    if not (batch_bytes and SHARED_MEMORY.is_dir()):
        return wanted
    free = shutil.disk_usage(SHARED_MEMORY).free // local_ranks()
    return min(wanted, free // shared_bytes(1, batch_bytes))


def shared_bytes(workers: int, batch_bytes: int) -> int:
    return workers * _BATCHES_OF_A_WORKER * batch_bytes


def cores_per_rank() -> int:
    return max(1, cores() // local_ranks())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def peak_memory_gb(device: torch.device) -> dict[str, float]:
    """The peaks of this rank's process, without its loader workers."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}
    if devices.is_gpu(device):
        peaks["device"] = devices.peak_gpu_bytes(device) / 1e9
    return peaks
