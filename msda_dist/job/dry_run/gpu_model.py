"""From counted work to a GPU's time and memory. All of this is an estimate.

docs/planning.md has the assumptions, and docs/results/scale.md compares them with published speeds.
"""

from dataclasses import dataclass

from msda_dist.errors import InputError, unknown
from msda_dist.job.dry_run.meta_device import Work

_SHARE_OF_PEAK_FLOPS, _SHARE_OF_BANDWIDTH = 0.7, 0.8
_SECONDS_TO_LAUNCH = 20e-6
_ALLOCATOR_OVERHEAD, _CONTEXT_BYTES = 1.05, 1.5e9


@dataclass(frozen=True)
class Gpu:
    """A data sheet's figures. The rates are in TFLOP/s, without sparsity."""

    name: str
    memory_gb: int
    gb_per_second: int
    half: float
    tf32: float
    fp32: float

    def seconds(self, work: Work, teraflops: float) -> float:
        """The slower of the device, and of the host that launches its kernels."""
        computing = work.flops / (teraflops * 1e12 * _SHARE_OF_PEAK_FLOPS)
        moving = work.traffic / (self.gb_per_second * 1e9 * _SHARE_OF_BANDWIDTH)
        return max(computing + moving, work.launches * _SECONDS_TO_LAUNCH)

    def training_rate(self, precision: str) -> float:
        return {"fp32": self.tf32, "fp64": self.fp32 / 2}.get(precision, self.half)


GPUS = {
    gpu.name.lower(): gpu
    for gpu in (
        Gpu("H200", 141, 4800, 989, 495, 67),
        Gpu("H100", 80, 3350, 989, 495, 67),
        Gpu("A100", 80, 2039, 312, 156, 19.5),
        Gpu("A100-40", 40, 1555, 312, 156, 19.5),
        Gpu("L40S", 48, 864, 362, 183, 91.6),
        Gpu("V100", 32, 900, 125, 15.7, 15.7),
        Gpu("RTX4090", 24, 1008, 165, 82.6, 82.6),
        Gpu("RTX3090", 24, 936, 71, 35.6, 35.6),
        Gpu("T4", 16, 320, 65, 8.1, 8.1),
    )
}


def gpu_called(name: str) -> Gpu:
    if gpu := GPUS.get(name.lower().replace(" ", "")):
        return gpu
    raise InputError("--gpu: " + unknown("GPU", name, [gpu.name for gpu in GPUS.values()]))


def needed_bytes(tensor_bytes: float) -> float:
    """CUDA's context, cuDNN's workspaces and the allocator's gaps come on top of the tensors."""
    return tensor_bytes * _ALLOCATOR_OVERHEAD + _CONTEXT_BYTES
