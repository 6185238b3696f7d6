"""Putting the engine's parts and the stages together for a prepared run."""

from dataclasses import replace
from typing import Any

import numpy as np

from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import Splits
from msda_dist.engine import advice
from msda_dist.engine.checkpointer import Checkpointer
from msda_dist.engine.feature_cache import LARGEST_BATCH, fill_feature_cache
from msda_dist.engine.hardware import cores_per_rank, workers_that_fit
from msda_dist.engine.image_cache import share_verification
from msda_dist.engine.inference import Inference
from msda_dist.engine.learner import Learner
from msda_dist.engine.monitor import Monitor, RunState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.world import World
from msda_dist.job.preparation import Prepared
from msda_dist.job.run_storage import RunStorage
from msda_dist.job.starting import prompts_of
from msda_dist.models.backbone import main_backbone
from msda_dist.models.prompts import text_head
from msda_dist.monitoring.statistics import Statistics
from msda_dist.runs.display import Display
from msda_dist.runs.folder import STATISTICS
from msda_dist.runs.stopwatch import Stopwatch
from msda_dist.runs.stored_model import stored_model
from msda_dist.stages import training
from msda_dist.stages.data import Data

MIN_INFERENCE_BATCH = 32


def training_options(prepared: Prepared) -> training.TrainingOptions:
    config = prepared.config
    sections = config.model, config.optim, config.engine, config.run
    return training.TrainingOptions(
        *sections, prepared.steps, prepared.numerics, prepared.deepspeed_config
    )


def build_inference(prepared: Prepared, world: World, display: Display | None = None) -> Inference:
    """Set up running a model over the run's samples, and cache any features that it needs."""
    loader, splits, dtype = prepared.loader, prepared.splits, prepared.numerics.dtype
    share_verification(prepared.store, world)
    rows = max(MIN_INFERENCE_BATCH, loader.images_per_step // world.size)
    inference = Inference(loader.inputs, splits.label_map, world, dtype, rows, loader.workers)
    cache_features(
        prepared.method.to(world.device, dtype), inference, prepared.config, splits, display
    )
    return inference


def cache_features(
    network: Any, inference: Inference, config: Config, splits: Splits, display: Display | None
) -> None:
    """The feature pass decodes every image and takes no step, so it reads on all the cores."""
    data, workers = config.data, config.data.workers
    if workers == "auto":
        workers = workers_that_fit(max(1, cores_per_rank() - 1), data.image_bytes * LARGEST_BATCH)
    subsets = *splits.labelled, *splits.validation, splits.target, splits.test
    say = (display or Display(shown=False)).say
    fill_feature_cache(replace(inference, workers=workers), subsets, main_backbone(network), say)


def build_data(config: Config, splits: Splits, network: Any, world: World) -> Data:
    weights = zero_shot_weights(config, splits, network, world)
    return Data(splits, splits.target, splits.given, weights, _source_statistics(config, splits))


def zero_shot_weights(
    config: Config, splits: Splits, network: Any, world: World
) -> np.ndarray | None:
    """The text head, if the run uses the classes' names."""
    if not config.uses_class_names:
        return None
    backbone, prompts = main_backbone(network), prompts_of(config, splits.classes)
    return world.on_rank_zero(lambda: text_head(backbone, prompts), is_slow=True)


def _source_statistics(config: Config, splits: Splits) -> Statistics | None:
    """A run without sources has only what the model that it starts from remembers of them."""
    start = None if splits.labelled else stored_model(config.model.pretrained)
    if start and start.description.classes == splits.classes:
        return Statistics.read(start.folder / STATISTICS)
    return None


def warnings_on_speed(prepared: Prepared, world: World) -> list[str]:
    config, loader = prepared.config, prepared.loader
    warnings = (
        advice.on_idle_gpus(loader.images_per_step, config.data.height_width, world),
        advice.on_not_compiling(config.engine, world.device, prepared.steps),
        advice.on_short_shutdown(),
        advice.on_few_workers(config.data.workers, loader.workers, world.device),
    )
    return list(filter(None, warnings))


def build_learner(prepared: Prepared, world: World) -> Learner:
    """The training step alone, for timing and checking it outside a run."""
    inference, options = build_inference(prepared, world), training_options(prepared)
    return training.build_learner(prepared.method, prepared.loader, inference, options)


def build_watchers(
    prepared: Prepared,
    learner: Learner,
    run_state: RunState,
    start: int,
    storage: RunStorage,
    display: Display,
    world: World,
) -> tuple[Monitor, Checkpointer]:
    """What the training loop needs beside `build_learner`'s result."""
    shared = learner, storage.folder, prepared.config.run
    cache = OutputCache(learner.method, learner.inference, prepared.splits)
    monitor = Monitor(*shared, display, run_state, world, Stopwatch(), cache)
    return monitor, Checkpointer(
        *shared, run_state, world, start, storage.try_push, check=monitor.check
    )
