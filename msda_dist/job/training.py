"""`msda train`: start or continue the run that a config describes, fit its stages, and finish."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import torch

from msda_dist.config.schema import FROM, Config, is_harmless
from msda_dist.engine.advice import on_enlarged_images
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.monitor import RunState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.stopping import stop_requests
from msda_dist.engine.world import World, init_distributed
from msda_dist.errors import Failure, InputError, UnfitRanks
from msda_dist.job import failure_reports
from msda_dist.job.branching import Parent, branch_command, changes_from
from msda_dist.job.building import build_data, build_inference, training_options, warnings_on_speed
from msda_dist.job.failures import recording_failure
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
    on_end: Callable[[Path], None] | None = None,
) -> Run:
    """Every rank calls this, and gets the result; or after `pause_at` steps, `Paused`.

    A command passes the `stopwatch` that it started before its imports. With `outputs_on_disk`,
    the model's outputs stay in the feature cache for whatever uses the model next. Rank 0 calls
    `on_end` with the folder once that has a new result or failure, before its mirrors get them.
    """
    stopwatch = stopwatch or Stopwatch()
    if config.tracking.enabled:
        tracking_uri(config.tracking)
    with (
        failure_reports.noting_crash(),
        explaining_memory(config),
        init_distributed(config.engine) as world,
        ExitStack() as exits,
    ):
        display, warnings = Display(shown=world.rank == 0), list[Collection[str]]()
        exits.callback(lambda: display.repeat([*chain(*warnings)]))
        prepared, parent = _agree_on_run(config, display, world)
        storage = RunStorage(prepared, display, exits, parent, on_end)
        if result := world.on_rank_zero(storage.open, is_slow=_is_in_a_bucket(config)):
            display.say(f"This run has already finished, in {storage}.")
            warnings.append(result["warnings"])
        else:
            recording = recording_failure(storage, prepared.config, display, world)
            with recording, explaining_memory(prepared.config):  # Its batches may be older.
                for warning in warnings_on_speed(prepared, world):
                    display.warn(warning)
                with stopwatch.timing("features" if prepared.config.model.frozen else "start_up"):
                    inference = build_inference(prepared, world, display)
                data = build_data(prepared.config, prepared.splits, prepared.method, world)
                stop = exits.enter_context(stop_requests())
                started = _start(prepared, storage, display, stopwatch, stop, pause_at, world)
                warnings.append(started.state.warnings.values())  # A view, which sees later ones.
                cache = OutputCache(
                    prepared.method, inference, data.splits, on_disk=outputs_on_disk
                )
                model = _fit_stages(ModelState(cache), data, prepared, started, world)
                result = finish(model, data, prepared, started, world)
            world.on_rank_zero(storage.end, is_slow=True)
            display.say(f"The run is in {storage}")
        display.say(summary(result))
        return Run(storage.folder.path, result)


def _is_in_a_bucket(config: Config) -> bool:
    return urls.is_url(config.run.dir or "")


def _agree_on_run(config: Config, display: Display, world: World) -> tuple[Prepared, Parent | None]:
    """The run, as it began if it has; and the parent of a branch that has not begun."""
    earlier = world.on_rank_zero(lambda: find_started_run(config), is_slow=_is_in_a_bucket(config))
    parent = None
    if config.train.parent and not earlier:
        parent = world.on_rank_zero(lambda: Parent.of(config), is_slow=True)
    prepared = world.together(lambda: _prepared(config, earlier, world, parent))
    _check_ranks_agree(prepared, world)
    for note in (*(earlier.notes if earlier else ()), *prepared.notes):
        display.say(note)
    return prepared, parent


def _prepared(
    config: Config, earlier: StartedRun | None, world: World, parent: Parent | None = None
) -> Prepared:
    if earlier:
        return _as_it_began(config, earlier, world)
    check_batches(config.data, world.size)
    if not parent:
        return prepare(config, world)
    prepared = prepare(parent.pinned(config), world)
    parent.check(prepared)
    return replace(prepared, asked=prepared.asked | {FROM: config.public()[FROM]})


def _as_it_began(config: Config, earlier: StartedRun, world: World) -> Prepared:
    try:
        return prepare(earlier.config(config), world, has_begun=True)
    except UnfitRanks as refusal:
        changes = {k: v for k, v in changes_from(earlier.record, config).items() if is_harmless(k)}
        command = branch_command(earlier.place, None, changes, config)
        raise InputError(
            f"{refusal} To go on from its newest checkpoint on {world.size} rank(s), as a new run "
            f"that is fitted to them, launch: {command}"
        ) from None


def _start(
    prepared: Prepared,
    storage: RunStorage,
    display: Display,
    stopwatch: Stopwatch,
    stop: Event,
    pause_at: int | None,
    world: World,
) -> TrainingRun:
    """Introduce the run, and take up its state from its latest checkpoint, or its parent's."""
    state = RunState({name: each.origin for name, each in backbones(prepared.method).items()})
    display.say(_introduction(prepared, world))
    manifest = prepared.store.manifest
    enlarged = on_enlarged_images(manifest.stored_size, prepared.config.data.height_width)
    for warning in filter(None, (*manifest.deviations(prepared.splits.fingerprints), enlarged)):
        state.warnings[warning] = warning
        display.warn(warning)
    checkpoint = world.on_rank_zero(storage.resume)
    if prepared.config.train.parent and not checkpoint:
        checkpoint = world.on_rank_zero(
            lambda: Parent.of(prepared.config).start(prepared, state, display), is_slow=True
        )
    if checkpoint:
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
    if not (trained and model.predicts_like(trained)) or run.first_step == prepared.steps:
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
