"""Readings of the GPUs through NVML. Without that package or a driver, the readings are empty."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

import torch

from msda_dist import devices


@cache
def _nvml() -> ModuleType | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


class GpuMeter:
    """Reads one rank's GPU. Energy counts from the meter's creation."""

    def __init__(self, device: torch.device) -> None:
        self._readers: dict[str, Callable[[], float]] = {}
        self._error: Any = ()
        if not devices.is_gpu(device) or (nvml := _nvml()) is None:
            return
        self._error = nvml.NVMLError
        with suppress(self._error):
            # NVML ignores CUDA_VISIBLE_DEVICES, so its numbering is not torch's.
            gpu = nvml.nvmlDeviceGetHandleByUUID(devices.gpu_uuid(device))
            self._readers = {
                "gpu/utilisation_percent": lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
                "gpu/memory_gb": lambda: nvml.nvmlDeviceGetMemoryInfo(gpu).used / 1e9,
                "gpu/power_watts": lambda: nvml.nvmlDeviceGetPowerUsage(gpu) / 1e3,
            }
            millijoules = nvml.nvmlDeviceGetTotalEnergyConsumption
            start = millijoules(gpu)
            self._readers["gpu/energy_joules"] = lambda: (millijoules(gpu) - start) / 1e3

    def read(self) -> dict[str, float]:
        readings = {}
        for name, reader in self._readers.items():
            with suppress(self._error):  # Not every card has every counter.
                readings[name] = reader()
        return readings


def installed_gpus() -> tuple[str, list[str]] | None:
    """The driver's version, and a line on each GPU of the machine."""
    if (nvml := _nvml()) is None:
        return None
    gpus = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
    lines = []
    for gpu in gpus:
        lines.append(nvml.nvmlDeviceGetName(gpu))
        with suppress(nvml.NVMLError):
            memory = nvml.nvmlDeviceGetMemoryInfo(gpu)
            lines[-1] += f", {memory.free / 1e9:.0f} of {memory.total / 1e9:.0f} GB free"
    return nvml.nvmlSystemGetDriverVersion(), lines
