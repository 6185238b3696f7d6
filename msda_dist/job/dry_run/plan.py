"""The plan of one run or of many, in words and tables. The totals come first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msda_dist.devices import device_name
from msda_dist.engine.hardware import peak_memory_gb
from msda_dist.job.cost import TIMED_STEPS
from msda_dist.job.dry_run.blank_shards import DataSet
from msda_dist.job.dry_run.estimating import Estimate, Machine, Memory, Workload

Table = list[list[str]]
"""The first row is the header."""


@dataclass
class Plan:
    subject: str
    machine: Machine
    data: DataSet | None
    """None if the real shards were there."""
    rows: dict[str, list[Estimate]]
    """The runs that are still to do, by method."""
    notes: Sequence[str] = ()
    totals: dict[str, str] = field(default_factory=dict)
    """Lines that go before the steps."""
    at_once: int = 1

    def __post_init__(self) -> None:
        self.runs = [run for runs in self.rows.values() for run in runs]
        self.features = {
            key: (images, run.workload) for run in self.runs for key, images in run.features.items()
        }

    def parts(self) -> Iterator[str | Table]:
        """Paragraphs and tables."""
        totals = dict(self.totals)
        if self.runs:
            label, largest = max(
                ((label, run.workload) for label, runs in self.rows.items() for run in runs),
                key=lambda pair: pair[1].options[0].gb,
            )
            totals["steps"] = f"{sum(run.steps for run in self.runs):,}"
            totals |= {"time": self._time(), **self._memory(), "disk": self._disk()}
        lines = [f"  {name:<12}{text}" for name, text in totals.items()]
        yield "\n".join([f"The plan for {self.subject}. A ~ marks an estimate.", *lines])
        if not self.runs:
            return
        if len(self.runs) > 1:
            yield self._by_method()
        if len(options := largest.all_options()) > 1 or len(self.runs) == 1:
            yield [
                [f"{label}, on each GPU", "tensors, GB", "memory, GB", "fits", "GFLOP a step"],
                *([_words(each), *_memory_cells(largest, each)] for each in options),
            ]
        yield "\n".join(dict.fromkeys([*self.notes, *self._basis()]))

    def hours(self, runs: Sequence[Estimate]) -> float:
        """Those of all their ranks together."""
        return sum(run.seconds for run in runs) * self.machine.ranks / 3600

    @property
    def unit(self) -> str:
        return "hours" if self.machine.is_timed and self.machine.ranks == 1 else "GPU-hours"

    def _time(self) -> str:
        machine, seconds = self.machine, [run.seconds for run in self.runs]
        features = sum(images * each.feature_seconds for images, each in self.features.values())
        elapsed = max(sum(seconds) / self.at_once, *seconds) + features / machine.ranks
        where = f"on {machine.gpus} × {machine.gpu.name}"
        if machine.is_timed:
            where = f"on this {device_name(self.runs[0].workload.timed.device)}"
            where += f", with {min(self.at_once, len(seconds))} at once" if seconds[1:] else ""
        hours = self.hours(self.runs) + features / 3600
        return f"~{rounded(hours)} {self.unit}: ~{_duration(elapsed)} {where}"

    def _memory(self) -> dict[str, str]:
        gpu, workloads = self.machine.gpu, {run.workload for run in self.runs}
        text = f"~{rounded(max(each.chosen.gb for each in workloads))} GB of {gpu.memory_gb}"
        text += " at most" if len(workloads) > 1 else ""
        if too_large := [each for each in workloads if not each.fits(each.chosen)]:
            labels = [n for n, runs in self.rows.items() if runs[0].workload in too_large]
            text += f". Too much for {', '.join(labels) or 'some settings'}: use more ranks"
        elif saving := [each.chosen for each in workloads if each.chosen != each.options[0]]:
            most = max(saving, key=lambda option: sum(option.setting.values()))
            text += f", with {_words(most)}"
            text += ", or as the table has it" if len(workloads) > 1 else ""
        lines = {"GPU memory": text}
        if self.machine.is_timed:
            peaks = peak_memory_gb(self.runs[0].workload.timed.device).items()
            lines["peak here"] = " and ".join(f"{gb:.1f} GB on the {name}" for name, gb in peaks)
        return lines

    def _disk(self) -> str:
        sizes = {
            "the download": self.data.download_bytes if self.data else 0,
            "shards": self.data.shard_bytes if self.data else 0,
            "features": sum(n * 4 * w.chosen.counts.width for n, w in self.features.values()),
            "checkpoints": sum(run.checkpoints for run in self.runs),
            "models and snapshots": sum(run.other_files for run in self.runs),
        }
        parts = (f"{name} ~{_size(size)}" for name, size in sizes.items() if size)
        return f"~{_size(sum(sizes.values()))}: {', '.join(parts)}"

    def _by_method(self) -> Table:
        header = ["method", "trials", "steps", self.unit, "GFLOP a step", "tensors, GB"]
        table = [[*header, "memory, GB", "fits", "disk"]]
        for label, runs in self.rows.items():
            workload = max((run.workload for run in runs), key=lambda each: each.options[0].gb)
            tensors, memory, fits, flops = _memory_cells(workload, workload.chosen)
            if workload.chosen != workload.options[0]:
                fits = f"with {_words(workload.chosen)}"
            disk = sum(run.checkpoints + run.other_files for run in runs)
            cells = [label, *self.cells(runs), flops, tensors, memory, fits, f"~{_size(disk)}"]
            table.append(cells)
        return table

    def cells(self, runs: Sequence[Estimate]) -> list[str]:
        """Their number, their steps and their hours."""
        return [
            f"{len(runs):,}",
            f"{sum(run.steps for run in runs):,}",
            f"~{rounded(self.hours(runs))}",
        ]

    def _basis(self) -> Iterator[str]:
        if self.data:
            yield f"No shards were read. The steps follow from {self.data.origin}."
        yield "GFLOP and tensors are one GPU's, and were counted on the meta device."
        if self.machine.is_timed:
            yield f"Times come from {TIMED_STEPS} steps of each kind on this machine."
        else:
            yield (
                f"Times come from those counts and the {self.machine.gpu.name}'s data sheet, and "
                "may be off by a factor of two. With the shards, --timed measures this machine."
            )
        yield "They leave out compiling, waiting for data, and traffic between GPUs."


def _memory_cells(workload: Workload, option: Memory) -> list[str]:
    fits = "yes" if workload.fits(option) else "no"
    flops = rounded(option.counts.step.flops / 1e9, 3)
    return [rounded(option.tensor_bytes / 1e9, 3), f"~{rounded(option.gb)}", fits, flops]


def _words(option: Memory) -> str:
    return " ".join(f"{key}={str(value).lower()}" for key, value in option.setting.items())


def rounded(value: float, digits: int = 2) -> str:
    """To so many significant digits, and never with an exponent."""
    places = digits - 1 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{round(value, places):,.{max(0, places)}f}"


def _size(size: float) -> str:
    unit, scale = ("TB", 1e12) if size >= 1e12 else ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
    return f"{rounded(size / scale)} {unit}"


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{rounded(seconds / length)} {unit}"
    return f"{seconds:.0f} seconds"
