"""The one module that knows CUDA: choosing a device, and every call that differs on a GPU."""

import ctypes
import gc
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from msda_dist.errors import InputError

T = TypeVar("T")

CPU, GPU = "cpu", "cuda"
"""The values of `engine.device` and `--device`, beside `auto`."""
BACKENDS = {CPU: "gloo", GPU: "nccl"}
"""The `torch.distributed` backend for each."""

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def wants_gpu(name: str) -> bool:
    return name == GPU or (name == "auto" and gpu_count() > 0)


def choose(name: str, local_rank: int | None = None, local_ranks: int = 1) -> torch.device:
    """The device that `auto`, `cpu` or `cuda` means. Each rank of a node takes a GPU of its own."""
    if name not in ("auto", CPU, GPU):
        raise InputError(f"The device '{name}' cannot be used here. Choose auto, {CPU} or {GPU}.")
    if not wants_gpu(name):
        return torch.device(CPU)
    if local_rank is None:
        if not gpu_count():
            raise InputError(f"The device '{name}' cannot be used here. Choose {CPU}.")
        return torch.device(GPU)
    if local_ranks > gpu_count():
        raise InputError(
            f"This machine runs {local_ranks} rank(s), and torch sees {gpu_count()} GPU(s). Start "
            "one rank per GPU, or set engine.device=cpu. `msda doctor` checks the driver."
        )
    torch.cuda.set_device(local_rank)
    return torch.device(GPU, local_rank)


def is_gpu(device: torch.device) -> bool:
    return device.type == GPU


def hide_gpus() -> None:
    """Hide them from the processes that this one starts."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def torch_build() -> str:
    return f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"


def device_name(device: torch.device) -> str:
    if is_gpu(device):
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}"


def gpu_uuid(device: torch.device) -> str:
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def fast_precisions(device: torch.device) -> list[str]:
    """The precisions that the hardware supports without emulation, fastest first."""
    if is_gpu(device):
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return ["bf16", "fp16", "fp32"] if has_bf16 else ["fp16", "fp32"]
    return ["bf16", "fp32"] if torch.cpu._is_avx512_bf16_supported() else ["fp32"]


def peak_gpu_bytes(device: torch.device) -> int:
    return torch.cuda.max_memory_allocated(device)


def spare_gpu_bytes(device: torch.device) -> int:
    """The memory that no step so far has needed.

    Free memory would overstate it: cuDNN's search empties torch's cache, which the next step fills.
    """
    usable = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return usable - peak_gpu_bytes(device)


def seed(device: torch.device, value: int) -> None:
    torch.default_generator.manual_seed(value)
    if is_gpu(device):
        torch.cuda.manual_seed(value)


def synchronize(device: torch.device) -> None:
    if is_gpu(device):
        torch.cuda.synchronize(device)


def synchronize_stream(device: torch.device) -> None:
    """Wait for the work that is queued on the current stream only."""
    if is_gpu(device):
        torch.cuda.current_stream(device).synchronize()


def on_copy_stream(device: torch.device, copy: Callable[[], T]) -> T:
    """Call `copy`, which puts tensors on a GPU, on a stream that overlaps the previous step."""
    compute, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        copied = copy()
    compute.wait_stream(copying)
    for leaf in tree_leaves(copied):
        if isinstance(leaf, Tensor):
            leaf.record_stream(compute)  # Otherwise the next copy could reuse its memory.
    return copied


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def drop_cuda_graphs(device: torch.device) -> None:
    """NCCL waits for ever to close while a CUDA graph holds one of its collectives."""
    if is_gpu(device):
        torch.compiler.reset()
        gc.collect()


def tune_for_fixed_shapes(device: torch.device, precision: str) -> None:
    """Call it before training, in which every step asks for the same kernels and memory."""
    if is_gpu(device):
        torch.backends.cudnn.benchmark = True
        # Under mixed precision only heads and losses are left in fp32, and they keep all of it.
        torch.backends.cuda.matmul.allow_tf32 = precision == "fp32"
    elif platform.libc_ver()[0] == "glibc":
        # By default glibc returns large blocks to the kernel, and each step faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def without_kernel_search() -> Iterator[None]:
    """cuDNN would time its kernels again for each new shape, such as that of a last batch."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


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
