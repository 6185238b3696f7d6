"""Putting the engine's parts together for a prepared run."""

from contextlib import nullcontext
from dataclasses import replace

from msda_dist.devices import tune_for_fixed_shapes
from msda_dist.engine import advice
from msda_dist.engine.checkpointer import Checkpointer
from msda_dist.engine.ddp import Ddp
from msda_dist.engine.feature_cache import LARGEST_BATCH, fill_feature_cache
from msda_dist.engine.hardware import cores_per_rank, workers_that_fit
from msda_dist.engine.inference import Inference
from msda_dist.engine.learner import Learner
from msda_dist.engine.monitor import Monitor, RunState
from msda_dist.engine.objective import Objective
from msda_dist.engine.strategy import Strategy
from msda_dist.engine.world import World
from msda_dist.engine.zero import Zero
from msda_dist.job.caching import set_up_cache, share_verification
from msda_dist.job.preparation import Prepared
from msda_dist.job.run_storage import RunStorage
from msda_dist.job.starting import names_of, start_from_names
from msda_dist.models.backbone import main_backbone
from msda_dist.runs.display import Display
from msda_dist.runs.stopwatch import Stopwatch


def build_learner(
    prepared: Prepared,
    world: World,
    display: Display | None = None,
    stopwatch: Stopwatch | None = None,
) -> Learner:
    config, numerics = prepared.config, prepared.numerics
    if display:
        _advise(prepared, world, display)
    tune_for_fixed_shapes(world.device, numerics.precision)
    recompute, ghost = config.engine.activation_checkpointing, config.model.norm == "ghost"
    with stopwatch.timing("features") if stopwatch and config.model.frozen else nullcontext():
        inference = build_inference(prepared, world, display)
    set_up_cache(prepared.loader, world)
    names = names_of(prepared.method, config, prepared.splits, inference)
    if names is not None and config.starts_from_names:
        start_from_names(prepared.method, names, prepared.splits, inference)
    objective = Objective(prepared.method, world.device, numerics, recompute, ghost)
    strategy: Strategy
    if prepared.deepspeed_config:
        strategy = Zero(objective, config.optim, prepared.deepspeed_config, world)
    else:
        strategy = Ddp(objective, config.optim, numerics, world)
    if display and numerics.parts_backend:
        display.say("The first step is spent compiling, which can take minutes.")
    return Learner(strategy, prepared.loader, config.optim, prepared.steps, numerics, inference)


def build_inference(prepared: Prepared, world: World, display: Display | None = None) -> Inference:
    """Set up running a model over the run's samples, and cache any features that it needs."""
    loader, splits, dtype = prepared.loader, prepared.splits, prepared.numerics.dtype
    share_verification(prepared.store, world)
    rows = max(32, loader.images_per_step // world.size)
    inference = Inference(loader.inputs, splits.label_map, world, dtype, rows, loader.workers)
    subsets = *splits.labelled, *splits.validation, splits.target, splits.test
    backbone = main_backbone(prepared.method).to(world.device, dtype)
    reading_ahead = replace(inference, workers=_feature_workers(prepared))
    fill_feature_cache(reading_ahead, subsets, backbone, (display or Display(shown=False)).say)
    return inference


def _feature_workers(prepared: Prepared) -> int:
    """The feature pass decodes every image and takes no step, so it reads on all the cores."""
    data = prepared.config.data
    if data.workers != "auto":
        return data.workers
    return workers_that_fit(max(1, cores_per_rank() - 1), data.image_bytes * LARGEST_BATCH)


def _advise(prepared: Prepared, world: World, display: Display) -> None:
    config = prepared.config
    warnings = (
        advice.on_idle_gpus(prepared.loader.images_per_step, config.data.height_width, world),
        advice.on_not_compiling(config.engine, world.device, prepared.steps),
        advice.on_short_shutdown(),
        advice.on_few_workers(config.data.workers, prepared.loader.workers, world.device),
    )
    for warning in filter(None, warnings):
        display.warn(warning)


def build_watchers(
    prepared: Prepared,
    learner: Learner,
    run_state: RunState,
    start: int,
    storage: RunStorage,
    display: Display,
    world: World,
    stopwatch: Stopwatch | None = None,
) -> tuple[Monitor, Checkpointer]:
    settings, folder, stopwatch = prepared.config.run, storage.folder, stopwatch or Stopwatch()
    final_statistics = prepared.config.train.final_statistics
    monitor = Monitor(
        learner, folder, settings, display, run_state, world, stopwatch, final_statistics
    )
    checkpointer = Checkpointer(
        learner, folder, settings, run_state, world, start, storage.try_push, stopwatch=stopwatch
    )
    return monitor, checkpointer
