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
from msda_dist.engine.outputs import ModelOutputs
from msda_dist.engine.snapshots import Snapshots, snapshot_count, snapshot_steps
from msda_dist.engine.strategy import StepMetrics
from msda_dist.engine.target_norms import use_target_statistics
from msda_dist.engine.world import World
from msda_dist.runs import gpus, metrics
from msda_dist.runs.collapse import collapse_warnings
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
    """They include logging and saving, but not evaluation or a first step, which compiles."""
    warnings: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    """The stopwatch's reading at the latest checkpoint."""


@dataclass
class Monitor:
    learner: Learner
    folder: RunFolder
    settings: RunSettings
    display: Display
    run_state: RunState
    world: World
    stopwatch: Stopwatch
    final_statistics: str = "running"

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
    def final_outputs(self) -> ModelOutputs:
        """Those of the model after the last step, which the last snapshot and the result share."""
        outputs = ModelOutputs(self.learner.whole_method(), self.inference)
        if self.final_statistics == "target":
            use_target_statistics(outputs.network, self.splits, self.inference)
        if self._snapshot_steps:  # Always first, so that a resumed run batches the images alike.
            outputs.keep(self._snapshots.images)
        return outputs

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
        self._warn(step, self.method.concerns(means))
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
                target, line = self._snapshots.take(self._outputs_for_snapshot(step), step)
            features, predictions = target["features"], target["probabilities"].argmax(1)
            self._warn(step, collapse_warnings(features, predictions, self.splits.class_shares))
        if self._evaluates(step):
            with self.stopwatch.timing("evaluation"):
                outputs = ModelOutputs(self.learner.whole_method(), self.inference)
                scores = evaluate(outputs, self.splits)
            found = {f"{name}/accuracy": scores[name]["accuracy"] for name in _EVALUATED}
            line |= {name: value for name, value in found.items() if value is not None}
        return line

    def _outputs_for_snapshot(self, step: int) -> ModelOutputs:
        if step == self.learner.steps:
            return self.final_outputs
        return ModelOutputs(self.learner.whole_method(), self.inference, full_precision=False)

    def _evaluates(self, step: int) -> bool:
        every = self.settings.evaluate_every
        return every is not None and step % every == 0 and step < self.learner.steps

    def _warn(self, step: int, warnings: dict[str, str]) -> None:
        for name, text in warnings.items():
            if name not in self.run_state.warnings:
                self.run_state.warnings[name] = f"At step {step}: {text}"
                self.display.warn(self.run_state.warnings[name])

    def _restart_clock(self, step: int) -> None:
        self._clock, self._clock_step = time.perf_counter(), step
        self._waiting_before = self.seconds_waiting
