"""`msda train`: start or continue the run that a config describes, fit its stages, and finish."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import torch

from msda_dist.config.schema import Config
from msda_dist.engine.advice import on_enlarged_images
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.monitor import RunState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.stopping import stop_requests
from msda_dist.engine.world import World, init_distributed
from msda_dist.errors import Failure, InputError
from msda_dist.job.building import build_data, build_inference, training_options, warnings_on_speed
from msda_dist.job.finishing import finish, take_last_snapshot
from msda_dist.job.preparation import Prepared, check_batches, prepare
from msda_dist.job.result import summary
from msda_dist.job.resuming import StartedRun, find_started_run
from msda_dist.job.run_storage import RunStorage
from msda_dist.models.backbone import backbones
from msda_dist.runs.display import Display
from msda_dist.runs.folder import differences
from msda_dist.runs.stopwatch import Stopwatch
from msda_dist.runs.tracking import tracking_uri
from msda_dist.stages.data import Data
from msda_dist.stages.training import Training, TrainingRun
from msda_dist.storage import urls


class Run(NamedTuple):
    folder: Path
    result: dict[str, Any]
    """The content of `result.json`."""


def run(
    config: Config,
    pause_at: int | None = None,
    stopwatch: Stopwatch | None = None,
    outputs_on_disk: bool = False,
) -> Run:
    """Every rank calls this, and gets the result; or after `pause_at` steps, `Paused`.

    A command passes the `stopwatch` that it started before its imports. With `outputs_on_disk`,
    the model's outputs stay in the feature cache for whatever uses the model next.
    """
    stopwatch = stopwatch or Stopwatch()
    if config.tracking.enabled:
        tracking_uri(config.tracking)
    with explaining_memory(config), init_distributed(config.engine) as world, ExitStack() as exits:
        display = Display(shown=world.rank == 0)
        in_a_bucket = urls.is_url(config.run.dir or "")
        earlier = world.on_rank_zero(lambda: find_started_run(config), is_slow=in_a_bucket)
        prepared = world.together(lambda: _prepared(config, earlier, world))
        _check_ranks_agree(prepared, world)
        exits.enter_context(explaining_memory(prepared.config))  # Its batches may be older.
        for note in (*(earlier.notes if earlier else ()), *prepared.notes):
            display.say(note)
        storage = RunStorage(prepared, display, exits)
        if result := world.on_rank_zero(storage.open, is_slow=in_a_bucket):
            display.say(f"This run has already finished, in {storage}.")
        else:
            for warning in warnings_on_speed(prepared, world):
                display.warn(warning)
            with stopwatch.timing("features" if prepared.config.model.frozen else "start_up"):
                inference = build_inference(prepared, world, display)
            data = build_data(prepared.config, prepared.splits, prepared.method, world)
            stop = exits.enter_context(stop_requests())
            started = _start(prepared, storage, display, stopwatch, stop, pause_at, world)
            cache = OutputCache(prepared.method, inference, data.splits, on_disk=outputs_on_disk)
            model = _fit_stages(ModelState(cache), data, prepared, started, world)
            result = finish(model, data, prepared, started, world)
            world.on_rank_zero(storage.push, is_slow=True)
            display.say(f"The run is in {storage}")
        display.say(summary(result))
        return Run(storage.folder.path, result)


def _prepared(config: Config, earlier: StartedRun | None, world: World) -> Prepared:
    if not earlier:
        check_batches(config.data, world.size)
        return prepare(config, world)
    return prepare(earlier.config(config), world, has_begun=True)


def _start(
    prepared: Prepared,
    storage: RunStorage,
    display: Display,
    stopwatch: Stopwatch,
    stop: Event,
    pause_at: int | None,
    world: World,
) -> TrainingRun:
    """Introduce the run, and take up its state from any checkpoint."""
    state = RunState({name: each.origin for name, each in backbones(prepared.method).items()})
    display.say(_introduction(prepared, world))
    manifest = prepared.store.manifest
    enlarged = on_enlarged_images(manifest.stored_size, prepared.config.data.height_width)
    for warning in filter(None, (*manifest.deviations(prepared.splits.fingerprints), enlarged)):
        state.warnings[warning] = warning
        display.warn(warning)
    if checkpoint := world.on_rank_zero(storage.resume):
        state = RunState(**checkpoint.run_state)
        stopwatch.add(state.seconds)
    record = storage.folder, storage.try_push, state, checkpoint
    return TrainingRun(prepared.loader, *record, display, stopwatch, stop, pause_at)


def _fit_stages(
    model: ModelState, data: Data, prepared: Prepared, run: TrainingRun, world: World
) -> ModelState:
    trained = None
    for name in prepared.config.stage_names:
        if name == Training.name:
            model = trained = Training(training_options(prepared), run).fit(model, data, world)
        else:
            stage = prepared.config.stages.build(name)
            with run.stopwatch.timing(stage.section):
                model = stage.fit(model, data, world)
    if not (trained and model.predicts_like(trained)):
        take_last_snapshot(model, prepared, run)
    return model


def _introduction(prepared: Prepared, world: World) -> str:
    splits, numerics = prepared.splits, prepared.numerics
    labelled = ", ".join(subset.domain for subset in splits.labelled) or "a stored model"
    images = f"{sum(map(len, splits.labelled)):,} images, " if splits.labelled else ""
    steps = f"{prepared.steps:,} steps" if prepared.steps else "No training,"
    return (
        f"{prepared.method.name}: {labelled} ({images}"
        f"{len(splits.classes)} classes) to {splits.target.domain} ({len(splits.target):,}). "
        f"{steps} on {world.size} × {world.device.type}, {numerics.precision}"
        + (", compiled." if numerics.compile_backend else ".")
    )


def _check_ranks_agree(prepared: Prepared, world: World) -> None:
    first, *others = world.all_gather(prepared.identity)
    for rank, identity in enumerate(others, 1):
        if changes := differences(first, identity):
            raise InputError(
                f"Ranks 0 and {rank} were given different runs ({changes[0]}). "
                "Give every node the same arguments and the same shards."
            )


@contextmanager
def explaining_memory(config: Config) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        text = str(error).lower()
        if "shared memory" in text or "(shm)" in text:
            raise Failure(
                "The loader workers ran out of shared memory. Enlarge /dev/shm, or lower "
                "data.workers."
            ) from None
        if "dataloader worker" in text and "killed" in text:
            raise Failure(
                "A loader worker was killed, most likely for lack of memory. Lower data.workers."
            ) from None
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (
            is_memory or "out of memory" in text or "allocate memory" in text or "bad_alloc" in text
        ):
            raise
        data, saving = config.data, "set engine.activation_checkpointing=true"
        if config.model.norm in ("ghost", "frozen"):
            saving = f"raise engine.micro_batches, or {saving}"
        raise Failure(
            f"Out of memory. Lower data.source_batch ({data.source_batch}), data.target_batch "
            f"({data.target_batch}) or data.image_size; or, to keep the result, use more ranks or "
            f"{saving}."
        ) from None
