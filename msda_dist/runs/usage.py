"""How much of its host and its GPU a rank uses, for the log."""

import mmap
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import torch

from msda_dist.runs.gpus import GpuMeter

_ACROSS_RANKS: dict[str, Callable[[Sequence[float]], float]] = {
    "host/cpu_percent": fmean,
    "host/memory_gb": max,
    "gpu/utilisation_percent": fmean,
    "gpu/memory_gb": max,
    "gpu/power_watts": sum,
    "gpu/energy_joules": sum,
}


class Meter:
    """The host's readings are of the rank's process, without its loader workers."""

    def __init__(self, device: torch.device) -> None:
        self._gpu = GpuMeter(device)
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    def read(self) -> dict[str, float]:
        """`host/cpu_percent` is the mean since the last reading, and 100 is one busy core."""
        cpu, wall = time.process_time(), time.perf_counter()
        readings = {"host/cpu_percent": 100 * (cpu - self._cpu) / (wall - self._wall)}
        self._cpu, self._wall = cpu, wall
        with suppress(OSError):  # Only Linux has this file.
            resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
            readings["host/memory_gb"] = resident_pages * mmap.PAGESIZE / 1e9
        return readings | self._gpu.read()


def combine(ranks: Sequence[dict[str, float]]) -> dict[str, float]:
    return {
        name: across([rank[name] for rank in ranks])
        for name, across in _ACROSS_RANKS.items()
        if all(name in rank for rank in ranks)
    }
