"""Running a job: start or continue the run that a config describes, and finish it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import torch

from msda_dist.config.schema import Config
from msda_dist.engine import loop
from msda_dist.engine.advice import on_enlarged_images
from msda_dist.engine.learner import Learner
from msda_dist.engine.monitor import RunState
from msda_dist.engine.profiling import profiled
from msda_dist.engine.stopping import stop_requests
from msda_dist.engine.world import World, init_distributed
from msda_dist.errors import Failure, InputError, RunStopped
from msda_dist.job.building import build_learner, build_watchers
from msda_dist.job.caching import cached_images, release_cache
from msda_dist.job.finishing import finish
from msda_dist.job.model_files import write_model
from msda_dist.job.preparation import Prepared, check_batches, prepare
from msda_dist.job.result import describe_run, never_found, seconds_by_part, summary
from msda_dist.job.resuming import StartedRun, find_started_run
from msda_dist.job.run_storage import RunStorage
from msda_dist.models.backbone import backbones
from msda_dist.runs.display import Display
from msda_dist.runs.folder import RESULT, STATISTICS, TRACE, differences
from msda_dist.runs.stopwatch import Stopwatch
from msda_dist.runs.tracking import tracking_uri
from msda_dist.storage import urls


class Run(NamedTuple):
    folder: Path
    result: dict[str, Any]
    """The content of `result.json`."""


class Paused(RunStopped):
    """The run has reached the step at which its caller wanted it to wait."""


def run(config: Config, pause_at: int | None = None, stopwatch: Stopwatch | None = None) -> Run:
    """Every rank calls this, and gets the result; or after `pause_at` steps, `Paused`.

    A command passes the `stopwatch` that it started before its imports.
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
            learner = build_learner(prepared, world, display, stopwatch)
            stop = exits.enter_context(stop_requests())
            result = _train(prepared, learner, stopwatch, storage, stop, pause_at, display, world)
            display.say(f"The run is in {storage}")
        display.say(summary(result))
        return Run(storage.folder.path, result)


def _prepared(config: Config, earlier: StartedRun | None, world: World) -> Prepared:
    if not earlier:
        check_batches(config.data, world.size)
        return prepare(config, world)
    return prepare(earlier.config(config), world, has_begun=True)


def _train(
    prepared: Prepared,
    learner: Learner,
    stopwatch: Stopwatch,
    storage: RunStorage,
    stop: Event,
    pause_at: int | None,
    display: Display,
    world: World,
) -> dict[str, Any]:
    config, splits, loader = prepared.config, prepared.splits, prepared.loader
    run_state = RunState({name: b.origin for name, b in backbones(prepared.method).items()})
    display.say(_introduction(prepared, world))
    manifest = prepared.store.manifest
    enlarged = on_enlarged_images(manifest.stored_size, config.data.height_width)
    for warning in filter(None, (*manifest.deviations(splits.fingerprints), enlarged)):
        run_state.warnings[warning] = warning
        display.warn(warning)
    start = 0
    if checkpoint := world.on_rank_zero(storage.resume):
        start, run_state = checkpoint.step, RunState(**checkpoint.run_state)
        stopwatch.add(run_state.seconds)
        display.say(f"Continuing from step {start}.")
        with stopwatch.timing("compiling" if learner.is_compiled else "start_up"):
            learner.restore(checkpoint.tensors, start, world.together(lambda: loader.load(start)))
        del checkpoint

    monitor, checkpointer = build_watchers(
        prepared, learner, run_state, start, storage, display, world, stopwatch
    )
    steps = loop.train(learner, monitor, checkpointer, stop, world)
    recorded = config.run.profile_steps if world.rank == 0 else 0
    for step in profiled(steps, prepared.steps - start, recorded, storage.folder / TRACE):
        if step == pause_at:
            checkpointer.save(step)
            steps.close()
            raise Paused(f"Paused at step {step}.")

    stopwatch.switch("evaluation")
    cached = cached_images(loader)
    release_cache(loader)
    method = monitor.final_outputs.network
    result, statistics = finish(monitor.final_outputs, prepared, stopwatch)
    stopwatch.switch("writing")
    result |= {"resumed_from_step": start or None, "cached_images": cached}
    if missed := never_found(result["target"]):
        run_state.warnings["never found"] = missed
        display.warn(missed)
    result |= describe_run(prepared, learner.strategy, run_state, world)
    if statistics:
        world.on_rank_zero(lambda: statistics.write(storage.folder / STATISTICS))
    world.on_rank_zero(lambda: write_model(storage.folder, method, prepared))
    result["seconds"] = world.on_rank_zero(lambda: seconds_by_part(stopwatch))
    world.on_rank_zero(lambda: storage.folder.write(RESULT, result))
    world.on_rank_zero(storage.push, is_slow=True)
    return result


def _introduction(prepared: Prepared, world: World) -> str:
    splits, numerics = prepared.splits, prepared.numerics
    labelled = ", ".join(subset.domain for subset in splits.labelled) or "a stored model"
    images = f"{sum(map(len, splits.labelled)):,} images, " * bool(splits.labelled)
    return (
        f"{prepared.method.name}: {labelled} ({images}"
        f"{len(splits.classes)} classes) to {splits.target.domain} ({len(splits.target):,}). "
        f"{prepared.steps:,} steps on {world.size} × {world.device.type}, {numerics.precision}"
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
