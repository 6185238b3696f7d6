"""What `auto` means on the device at hand, and what that device is."""

import ctypes
import os
import platform
import resource
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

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
"""Those that it holds in shared memory at once."""
_MOST_WORKERS = 12
SHARED_MEMORY = Path("/dev/shm")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Numerics:
    precision: str
    compile_backend: str | None
    cuda_graphs: bool = False
    channels_last: bool = True
    fused_optimiser: bool = True
    fast_convolutions: bool = True
    """It applies on a CPU. Only the benchmark turns these last three off."""
    compile_scope: str = "auto"
    small_parts_backend: str | None = None
    """It compiles augmentation and ghost groups, in a run too short to compile its network."""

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


def tune_for_fixed_shapes(device: torch.device, numerics: Numerics) -> None:
    """Every step asks for the same kernels and the same memory."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        # Under mixed precision only heads and losses are left in fp32, and they keep all of it.
        torch.backends.cuda.matmul.allow_tf32 = numerics.precision == "fp32"
    elif platform.libc_ver()[0] == "glibc":
        # By default it hands large blocks back to the kernel, and each step faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def exact_fp32() -> Iterator[None]:
    """By default cuDNN rounds fp32 inputs to TF32's 10 bits, and a caller may allow others to."""
    backends: Any = torch.backends
    kernels = (
        backends.cudnn.conv,
        backends.cuda.matmul,
        backends.mkldnn.conv,
        backends.mkldnn.matmul,
    )
    before = [each.fp32_precision for each in kernels]
    try:
        for each in kernels:
            each.fp32_precision = "ieee"
        yield
    finally:
        for each, precision in zip(kernels, before, strict=True):
            each.fp32_precision = precision


def choose_numerics(settings: EngineSettings, device: torch.device, steps: int) -> Numerics:
    precision: str = settings.precision
    if precision == "auto":
        usable = (p for p in fast_precisions(device) if p != "fp16" or settings.strategy == "ddp")
        precision = next(usable)
    compiled = settings.compile
    graphs = settings.cuda_graphs and device.type == "cuda"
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
    if device.type != "cuda" or (settings.strategy == "deepspeed" and settings.zero_stage == 3):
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


def fast_precisions(device: torch.device) -> list[str]:
    """Those that the hardware has, fastest first. Others are emulated."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return ["bf16", "fp16", "fp32"] if has_bf16 else ["fp16", "fp32"]
    return ["bf16", "fp32"] if torch.cpu._is_avx512_bf16_supported() else ["fp32"]


def compiler(device: torch.device) -> str | None:
    """The program that `torch.compile` would run, if it has all that it needs."""
    return None if lacking_to_compile(device) else find_compiler(device)


def choose_workers(setting: int | str, device: torch.device, batch_bytes: int = 0) -> int:
    """`auto` takes no more workers than can pass their batches through `/dev/shm`."""
    if isinstance(setting, int):
        return setting
    wanted = min(_MOST_WORKERS, max(1, cores_per_rank() - 1)) if device.type == "cuda" else 0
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


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}"


def peak_memory_gb(device: torch.device) -> dict[str, float]:
    """The peaks of this rank's process, without its loader workers."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}
    if device.type == "cuda":
        peaks["device"] = torch.cuda.max_memory_allocated(device) / 1e9
    return peaks
