"""What is recorded and shown as a run goes: metrics, snapshots, evaluations and warnings."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, cached_property
from statistics import fmean
from typing import Any

import torch

from msda_dist.engine.evaluation import evaluate
from msda_dist.engine.learner import Learner
from msda_dist.engine.loss_watch import LossWatch
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.snapshots import Snapshots, snapshot_count, snapshot_steps
from msda_dist.engine.strategy import StepMetrics
from msda_dist.engine.world import World
from msda_dist.errors import BadTraining
from msda_dist.runs import metrics, usage
from msda_dist.runs.display import Display
from msda_dist.runs.folder import METRICS, SNAPSHOTS, RunFolder
from msda_dist.runs.guards import Guards, look_every
from msda_dist.runs.settings import RunSettings
from msda_dist.runs.stopwatch import Stopwatch

_EVALUATED = "target", "validation"
_SCORINGS = 10
"""How often `run.keep_best` scores a run that has no `run.checkpoint_every`, beside snapshots."""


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
    guards: Guards = field(default_factory=Guards)
    best: dict[str, Any] | None = None
    """The `step`, the `score` and its `value`, of the checkpoint that `run.keep_best` keeps."""
    parent: dict[str, Any] | None = None
    """The `run`, its `id` and the `step` that this run branched from."""

    def __post_init__(self) -> None:
        if isinstance(self.guards, dict):  # As a checkpoint has them.
            self.guards = Guards(**self.guards)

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
        self._meter = usage.Meter(self.world.device)
        self._losses = LossWatch(learner.steps, len(self.splits.classes), self.world)
        self._concerns: dict[str, str] = {}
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
            or self._is_scored(step)
            or self._looks_for_collapse(step)
        )

    def check(self) -> None:
        """Raise on every rank if the steps so far end the run. It waits for the device."""
        if failure := self._divergence():
            raise failure

    def observe(self, step: int, measured: StepMetrics) -> None:
        """Record update number `step`. Only a logged step waits for the device and other ranks."""
        line = None
        if step == self._first_step:
            self.stopwatch.switch("steps")
        self._losses.add(step, measured.losses)
        if self.logs(step):
            failure = self._divergence()
            line = self._training_line(step, measured)
            failure = failure or self._inspect(step, line)
            self.world.on_rank_zero(lambda: metrics.append(self.folder / METRICS, line))
            if failure:
                raise failure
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
        ranks = self.world.all_gather((values, waiting / seconds, self._meter.read()))
        means = {name: sum(r[0][n] for r in ranks) / len(ranks) for n, name in enumerate(terms)}
        self._concerns = self.method.concerns(means)
        self.run_state.warn(step, self._concerns, self.display)
        return {
            "step": step,
            "time": time.time(),
            "loss": sum(means[f"loss/{name}"] for name in measured.losses),
            **means,
            "lr": self.learner.rate(step - 1),
            "seconds_per_step": seconds / steps,
            "images_per_second": self.learner.images_per_step * steps / seconds,
            "data_wait_share": fmean(rank[1] for rank in ranks),
            **usage.combine([rank[2] for rank in ranks]),
        }

    def _divergence(self) -> BadTraining | None:
        guards = self.run_state.guards
        for step, reason in self._losses.divergences(guards):
            if "divergence" in self.settings.stop_on:
                return self._stop("divergence", step, reason)
            advice = "Lower optim.lr. run.stop_on=divergence would have ended the run here."
            self.run_state.warn(step, {"divergence": f"{reason} {advice}"}, self.display)
        return None

    def _collapse(self, step: int, model: ModelState) -> BadTraining | None:
        found, is_everywhere = self._snapshots.collapse(model)
        of_method = [text for text in self._concerns.values() if "collapsed" in text]
        if of_method:
            found, is_everywhere = of_method[0], True
        arguments = found, is_everywhere, self.method.adapts_from if self.method.needs.target else 1
        reason = self.run_state.guards.collapse(step, self.learner.steps, *arguments)
        return self._stop("collapse", step, reason) if reason else None

    def _stop(self, guard: str, step: int, reason: str) -> BadTraining:
        text = f"run.stop_on={guard} ended the run at step {step}. {reason}"
        failure = BadTraining(text, step, self.run_state.guards.trouble_since, guard)
        failure.ranks = tuple(range(self.world.size))
        return failure

    def _note_if_best(self, step: int, line: dict[str, float]) -> None:
        name, best = self.settings.keep_best, self.run_state.best
        if (value := line.get(f"score/{name}")) is None:
            return
        if not best or best["score"] != name or value > best["value"]:
            self.run_state.best = {"step": step, "score": name, "value": value}

    def _inspect(self, step: int, line: dict[str, float]) -> BadTraining | None:
        """Add what is due to be measured of the model to `line`. Returns any end of the run."""
        model = cache(lambda: self._model_at(step, False))
        if step in self._snapshot_steps:
            with self.stopwatch.timing("snapshots"):
                logged, warnings = self._snapshots.take(model(), step)
            line |= logged
            self.run_state.warn(step, warnings, self.display)
        elif self._is_scored(step):
            with self.stopwatch.timing("snapshots"):
                line |= self._snapshots.scores(model())
        self._note_if_best(step, line)
        if self._evaluates(step):
            with self.stopwatch.timing("evaluation"):
                scores = evaluate(self._model_at(step, True))
            found = {f"{name}/accuracy": scores[name]["accuracy"] for name in _EVALUATED}
            line |= {name: value for name, value in found.items() if value is not None}
        if not self._looks_for_collapse(step):
            return None
        with self.stopwatch.timing("snapshots"):
            return self._collapse(step, model())

    def _model_at(self, step: int, full_precision: bool) -> ModelState:
        if step == self.learner.steps:
            return ModelState(self.final_cache)
        method = self.learner.whole_method()
        return ModelState(OutputCache(method, self.inference, self.splits, full_precision))

    def _evaluates(self, step: int) -> bool:
        every = self.settings.evaluate_every
        return every is not None and step % every == 0 and step < self.learner.steps

    def _is_scored(self, step: int) -> bool:
        every = self.settings.checkpoint_every or -(-self.learner.steps // _SCORINGS)
        return bool(self.settings.keep_best) and (step % every == 0 or step == self.learner.steps)

    def _looks_for_collapse(self, step: int) -> bool:
        """After the last step nothing is left to save, and the result has any warning."""
        is_due = step % look_every(self.learner.steps) == 0 and step < self.learner.steps
        return is_due and "collapse" in self.settings.stop_on

    def _restart_clock(self, step: int) -> None:
        self._clock, self._clock_step = time.perf_counter(), step
        self._waiting_before = self.seconds_waiting
