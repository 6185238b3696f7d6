"""Gradient training with a method. It alone can be stopped and continued, from a run's folder."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Any

from msda_dist.data.loading.batch_loader import BatchLoader
from msda_dist.devices import tune_for_fixed_shapes
from msda_dist.engine import loop
from msda_dist.engine.checkpointer import Checkpointer
from msda_dist.engine.ddp import Ddp
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.image_cache import cached_images, release_cache, set_up_cache
from msda_dist.engine.inference import Inference
from msda_dist.engine.learner import Learner
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.monitor import Monitor, RunState
from msda_dist.engine.objective import Objective
from msda_dist.engine.profiling import profiled
from msda_dist.engine.settings import EngineSettings, OptimSettings
from msda_dist.engine.strategy import Strategy
from msda_dist.engine.world import World
from msda_dist.engine.zero import Zero
from msda_dist.errors import Paused
from msda_dist.methods.base import Method
from msda_dist.models.backbone import main_backbone
from msda_dist.models.lora import merge_lora
from msda_dist.models.settings import ModelSettings
from msda_dist.runs.checkpoints import Checkpoint
from msda_dist.runs.display import Display
from msda_dist.runs.folder import TRACE, RunFolder
from msda_dist.runs.settings import RunSettings
from msda_dist.runs.stopwatch import Stopwatch
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data


@dataclass(frozen=True)
class TrainingOptions:
    """Training's keys are whole sections of the config, and none of `stages`."""

    model: ModelSettings
    optim: OptimSettings
    engine: EngineSettings
    run: RunSettings
    steps: int
    numerics: Numerics
    deepspeed_config: dict[str, Any] | None


@dataclass
class TrainingRun:
    """Where training reads its batches and records its progress."""

    loader: BatchLoader
    folder: RunFolder
    after_save: Callable[[], None]
    state: RunState
    checkpoint: Checkpoint | None
    display: Display
    stopwatch: Stopwatch
    stop: Event
    pause_at: int | None = None

    @property
    def first_step(self) -> int:
        """The step at which the run began: 0, unless it is a branch."""
        return self.state.parent["step"] if self.state.parent else 0


class Training(Stage):
    name = "train"
    options: TrainingOptions
    changes = "network"

    def __init__(self, options: TrainingOptions, run: TrainingRun) -> None:
        super().__init__(options)
        self.run = run

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        options, run, loader = self.options, self.run, self.run.loader
        method = model.merge_into(model.network)
        learner = build_learner(method, loader, model.cache.inference, options)
        if learner.is_compiled:
            run.display.say("The first step is spent compiling, which can take minutes.")
        start = self._restore(learner, world)
        shared = run.folder, options.run
        monitor = Monitor(
            learner, *shared, run.display, run.state, world, run.stopwatch, model.cache
        )
        saving = learner, *shared, run.state, world, start, run.after_save
        checkpointer = Checkpointer(*saving, stopwatch=run.stopwatch, check=monitor.check)

        steps = loop.train(learner, monitor, checkpointer, run.stop, world)
        traced = options.run.profile_steps if world.rank == 0 else 0
        for step in profiled(steps, options.steps - start, traced, run.folder / TRACE):
            if step == run.pause_at:
                checkpointer.save(step)
                steps.close()
                raise Paused(f"Paused at step {step}.")

        run.stopwatch.switch("evaluation")
        figures = {
            "resumed_from_step": start if start > run.first_step else None,
            "cached_images": cached_images(loader),
            "engine": learner.strategy.describe()
            | {"compile_scope": learner.objective.compile_scope},
        }
        release_cache(loader)
        cache = monitor.final_cache
        if options.model.lora:
            merge_lora(main_backbone(cache.network).net)
        return ModelState(cache, figures=figures)

    def _restore(self, learner: Learner, world: World) -> int:
        """Returns the number of steps that are done."""
        run, checkpoint = self.run, self.run.checkpoint
        if checkpoint is None:
            return 0
        run.checkpoint = None  # Its tensors would stay in memory for the whole run.
        if checkpoint.step > run.first_step:
            run.display.say(f"Continuing from step {checkpoint.step}.")
        with run.stopwatch.timing("compiling" if learner.is_compiled else "start_up"):
            batch = world.together(lambda: run.loader.load(checkpoint.step))
            learner.restore(checkpoint.tensors, checkpoint.step, batch)
            # A part that a branch has added may be the memory that earlier surveys would fill.
            if checkpoint.has_new_parts and any(
                at <= (checkpoint.step - 1) / learner.steps for at in learner.method.surveys
            ):
                learner.survey()
        return checkpoint.step


def build_learner(
    method: Method, loader: BatchLoader, inference: Inference, options: TrainingOptions
) -> Learner:
    world, numerics = inference.world, options.numerics
    tune_for_fixed_shapes(world.device, numerics.precision)
    set_up_cache(loader, world)
    recompute, ghost = options.engine.activation_checkpointing, options.model.norm == "ghost"
    objective = Objective(method, world.device, numerics, recompute, ghost)
    strategy: Strategy
    if options.deepspeed_config:
        strategy = Zero(objective, options.optim, options.deepspeed_config, world)
    else:
        strategy = Ddp(objective, options.optim, numerics, world)
    return Learner(strategy, loader, options.optim, options.steps, numerics, inference)
