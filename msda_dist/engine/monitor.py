"""What is recorded and shown as a run goes: metrics, snapshots, evaluations and warnings."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

import torch

from msda_dist.engine.evaluation import evaluate
from msda_dist.engine.learner import Learner
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.snapshots import Snapshots, snapshot_count, snapshot_steps
from msda_dist.engine.strategy import StepMetrics
from msda_dist.engine.world import World
from msda_dist.runs import gpus, metrics
from msda_dist.runs.display import Display
from msda_dist.runs.folder import METRICS, SNAPSHOTS, RunFolder
from msda_dist.runs.settings import RunSettings
from msda_dist.runs.stopwatch import Stopwatch

_EVALUATED = "target", "validation"


@dataclass
class RunState:
    """What the result needs from every start of the run. Checkpoints carry it."""

    starting_weights: dict[str, Any]
    timed_steps: int = 0
    timed_seconds: float = 0
    """Logging and saving count, but not evaluation or a first step, which compiles."""
    warnings: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    """The stopwatch's reading at the latest checkpoint."""

    def warn(self, step: int, warnings: dict[str, str], display: Display) -> None:
        """Record and show each warning the first time that its name comes up."""
        for name, text in warnings.items():
            if name not in self.warnings:
                self.warnings[name] = f"At step {step}: {text}"
                display.warn(self.warnings[name])

    def forget_collapse(self, step: int) -> None:
        """Drop what this step's snapshot showed, because a later stage has changed the model."""
        for name in "features", "predictions":
            if self.warnings.get(name, "").startswith(f"At step {step}:"):
                del self.warnings[name]


@dataclass
class Monitor:
    learner: Learner
    folder: RunFolder
    settings: RunSettings
    display: Display
    run_state: RunState
    world: World
    stopwatch: Stopwatch
    first_cache: OutputCache
    """The cache from before training, whose settings the final one takes."""

    def __post_init__(self) -> None:
        learner, settings = self.learner, self.settings
        self.method, self.inference, self.splits = learner.method, learner.inference, learner.splits
        self._snapshots = Snapshots(self.folder / SNAPSHOTS, self.splits, settings)
        count = snapshot_count(settings, learner.steps, learner.images_per_step, self.splits)
        self._snapshot_steps = snapshot_steps(count, learner.steps)
        self._gpu = gpus.GpuMeter(self.world.device)
        self.seconds_waiting = 0.0
        self._first_step = 1
        self._restart_clock(0)

    @cached_property
    def final_cache(self) -> OutputCache:
        """For the network after the last step. The last snapshot and later stages share it."""
        cache = self.first_cache.for_network(self.learner.whole_method())
        if self._snapshot_steps:  # Always first, so that a resumed run batches the images alike.
            cache.keep(self._snapshots.images)
        return cache

    def showing_progress(self, step: int) -> AbstractContextManager[None]:
        return self.display.progress(step, self.learner.steps)

    def start(self, step: int) -> None:
        self._first_step = step + 1
        self.stopwatch.switch("compiling" if self.learner.is_compiled else "steps")
        self._restart_clock(step)

    def waited(self, seconds: float) -> None:
        """Count time spent waiting for data."""
        self.seconds_waiting += seconds

    def logs(self, step: int) -> bool:
        return (
            step % self.settings.log_every == 0
            or step in (1, self.learner.steps, *self._snapshot_steps)
            or self._evaluates(step)
        )

    def observe(self, step: int, measured: StepMetrics) -> None:
        """Record update number `step`. Only a logged step waits for the device and other ranks."""
        line = None
        if step == self._first_step:
            self.stopwatch.switch("steps")
        if self.logs(step):
            self.learner.check_finite()
            line = self._training_line(step, measured)
            line |= self._inspect(step)
            self.world.on_rank_zero(lambda: metrics.append(self.folder / METRICS, line))
        if line or step == self._first_step:
            self._restart_clock(step)
        self.display.advance(step, line)

    def _training_line(self, step: int, measured: StepMetrics) -> dict[str, float]:
        terms = {f"loss/{name}": value for name, value in measured.losses.items()}
        terms |= measured.statistics
        terms |= {f"grad_norm/{name}": value for name, value in measured.gradient_norms.items()}
        values = torch.stack([value.double() for value in terms.values()]).tolist()
        steps, seconds = step - self._clock_step, time.perf_counter() - self._clock
        if step > self._first_step or self.learner.steps == 1:
            self.run_state.timed_steps += steps
            self.run_state.timed_seconds += seconds

        waiting = self.seconds_waiting - self._waiting_before
        ranks = self.world.all_gather((values, waiting / seconds, self._gpu.read()))
        means = {name: sum(r[0][n] for r in ranks) / len(ranks) for n, name in enumerate(terms)}
        self.run_state.warn(step, self.method.concerns(means), self.display)
        return {
            "step": step,
            "time": time.time(),
            "loss": sum(means[f"loss/{name}"] for name in measured.losses),
            **means,
            "lr": self.learner.rate(step - 1),
            "seconds_per_step": seconds / steps,
            "images_per_second": self.learner.images_per_step * steps / seconds,
            "data_wait_share": fmean(rank[1] for rank in ranks),
            **gpus.combine([rank[2] for rank in ranks]),
        }

    def _inspect(self, step: int) -> dict[str, float]:
        line: dict[str, float] = {}
        if step in self._snapshot_steps:
            with self.stopwatch.timing("snapshots"):
                line, warnings = self._snapshots.take(self._model_at(step, False), step)
            self.run_state.warn(step, warnings, self.display)
        if self._evaluates(step):
            with self.stopwatch.timing("evaluation"):
                scores = evaluate(self._model_at(step, True))
            found = {f"{name}/accuracy": scores[name]["accuracy"] for name in _EVALUATED}
            line |= {name: value for name, value in found.items() if value is not None}
        return line

    def _model_at(self, step: int, full_precision: bool) -> ModelState:
        if step == self.learner.steps:
            return ModelState(self.final_cache)
        method = self.learner.whole_method()
        return ModelState(OutputCache(method, self.inference, self.splits, full_precision))

    def _evaluates(self, step: int) -> bool:
        every = self.settings.evaluate_every
        return every is not None and step % every == 0 and step < self.learner.steps

    def _restart_clock(self, step: int) -> None:
        self._clock, self._clock_step = time.perf_counter(), step
        self._waiting_before = self.seconds_waiting
