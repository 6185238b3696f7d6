"""The pieces of our training, each set up to be timed alone."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import fields, replace
from itertools import count
from threading import Event

import torch
from torch.utils._pytree import tree_map

from msda_dist import devices
from msda_dist.bench.timing import Contender
from msda_dist.collectives import as_if_alone
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.data.loading.assembly import HostBatch, to_device
from msda_dist.data.loading.batch_loader import BatchLoader
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.workers import loading
from msda_dist.data.manifest import Shard
from msda_dist.devices import fast_precisions
from msda_dist.engine import loop
from msda_dist.engine.hardware import Numerics, compiler
from msda_dist.engine.image_cache import cached_images
from msda_dist.engine.learner import Learner
from msda_dist.engine.monitor import RunState
from msda_dist.engine.world import World
from msda_dist.errors import Failure
from msda_dist.job.building import build_learner, build_watchers
from msda_dist.job.preparation import Prepared, prepare
from msda_dist.job.run_storage import RunStorage
from msda_dist.models import onednn
from msda_dist.runs.display import Display

ENDLESS = 10**9
PLAIN = Numerics("fp32", None, channels_last=False, fused_optimiser=False, fast_convolutions=False)
_IMAGES_REPEATED, _STEPS_REPEATED = 4096, 16


class Training:
    """The real loop in a real run folder, with its log and its mirror, a step at a time."""

    def __init__(self, prepared: Prepared, world: World, exits: ExitStack) -> None:
        silent = Display(shown=False)
        self.learner = build_learner(prepared, world)
        storage = RunStorage(prepared, silent, exits)
        world.on_rank_zero(storage.open)
        world.on_rank_zero(storage.resume)
        self.monitor, self._checkpointer = build_watchers(
            prepared, self.learner, RunState({}), 0, storage, silent, world
        )
        self._done = 0
        steps = loop.train(self.learner, self.monitor, self._checkpointer, Event(), world)
        self._steps = exits.enter_context(closing(steps))

    def step(self) -> None:
        self._done = next(self._steps)

    def contender(self) -> Contender:
        workers = self.learner.loader.workers
        return Contender(self.step, workers, lambda: self.monitor.seconds_waiting)

    def save(self) -> None:
        self._checkpointer.save(self._done)


class _RepeatingLoader(BatchLoader):
    """Repeats its first few steps, as a run repeats its epoch."""

    @property
    def period(self) -> int:
        return min(max(2, _IMAGES_REPEATED * self.ranks // self.images_per_step), _STEPS_REPEATED)

    def load(self, step: int) -> HostBatch:
        return super().load(step % self.period)

    def shards(self, step: int) -> Iterator[Shard]:
        return super().shards(step % self.period)


def with_short_epochs(prepared: Prepared) -> Prepared:
    """A run spends most of its time with a full cache, and a whole epoch is too long to wait."""
    if prepared.config.data.cache == "off" or not isinstance(prepared.loader.inputs, Pixels):
        return prepared
    values = {field.name: getattr(prepared.loader, field.name) for field in fields(BatchLoader)}
    return replace(prepared, loader=_RepeatingLoader(**values))


def fill_cache(loader: BatchLoader, world: World) -> str | None:
    """Returns where the images of a short epoch now are, if the loader keeps any."""
    for step in range(loader.period if isinstance(loader, _RepeatingLoader) else 0):
        loader.on_device(loader.load(step), world.device)
    counts = cached_images(loader)
    place = next((place for place in ("device", "memory") if counts[place]), None)
    return world.all_gather(place)[0]  # The ranks must race the same contenders.


def loading_alone(loader: BatchLoader, world: World, exits: ExitStack) -> Contender:
    """A step loads one batch, up to the point where its pixels are on the device."""
    pin = devices.is_gpu(world.device)
    batches = exits.enter_context(loading(loader.load, range(ENDLESS), loader.workers, pin))

    def step() -> None:
        if isinstance(loaded := next(batches), Failure):
            raise loaded
        loader.on_device(loaded, world.device)

    return Contender(step, loader.workers)


def augmentation(learner: Learner, world: World) -> Contender:
    steps = [to_device(learner.loader.load(step), world.device) for step in range(4)]
    numbers = count()
    return Contender(lambda: learner.batch(0, steps[next(numbers) % len(steps)]))


def step_alone(learner: Learner, channels_last: bool = True) -> Contender:
    batch = learner.batch(0, learner.loader.load(0))
    if not channels_last:
        batch = tree_map(torch.Tensor.contiguous, batch)
    return Contender(lambda: learner.learn(0, batch))


def matrix_product(numerics: Numerics, device: torch.device) -> tuple[Contender, int]:
    """A product in the step's precision, and the FLOPs that one takes."""
    side = 8192 if devices.is_gpu(device) else 2048
    left, right, out = torch.randn(3, side, side, device=device).to(
        numerics.low_precision or numerics.dtype
    )
    if onednn.is_faster_for(left):
        return Contender(lambda: onednn.linear(left, right)), 2 * side**3
    return Contender(lambda: torch.mm(left, right, out=out)), 2 * side**3


def cumulative_numerics(
    prepared: Prepared, device: torch.device, compiling: bool
) -> dict[str, Numerics]:
    """The numerics from a plain step to the fastest, with one more technique in each."""
    techniques = {"fp32": PLAIN}

    def add(name: str, **change: object) -> None:
        techniques[name] = replace([*techniques.values()][-1], **change)  # type: ignore[arg-type]

    add("channels_last", channels_last=True, fast_convolutions=device.type != "cpu")
    if device.type == "cpu":
        add("winograd", fast_convolutions=True)
    asked = prepared.numerics.precision
    precision = asked if asked in ("bf16", "fp16") else fast_precisions(device)[0]
    if precision != "fp32":
        add("mixed_precision", precision=precision)
    add("fused_optimiser", fused_optimiser=True)
    backend = prepared.config.engine.compile_backend
    if compiling and (compiler(device) or backend != "inductor"):
        add("compilation", compile_backend=backend)
        if devices.is_gpu(device) and backend == "inductor":
            add("cuda_graphs", cuda_graphs=True)
    return techniques


def independent_jobs(config: Config, world: World) -> Contender:
    """Every rank at once runs a job of one rank, with its share of the batch."""
    data = config.data
    one_rank = {
        "data.source_batch": data.source_batch // world.size,
        "data.target_batch": data.target_batch // world.size,
        "data.lanes": 1,
        "model.ghost_groups": max(1, config.model.ghost_groups // world.size),
        "engine.strategy": "ddp",
    }
    with as_if_alone():
        alone = step_contender(replaced(config, one_rank), World(0, 1, world.device))
    return Contender(as_if_alone()(alone.step))


def step_contender(config: Config, world: World) -> Contender:
    prepared = world.together(lambda: prepare(config, world))
    return step_alone(build_learner(replace(prepared, steps=ENDLESS), world))


def other_steps(config: Config, world: World) -> dict[str, Contender]:
    """The steps that show scaling, by name. A rank with one image cannot be a separate job."""
    steps = {}
    if min(config.data.source_batch, config.data.target_batch) >= 2 * world.size:
        steps["independent_jobs"] = independent_jobs(config, world)
    if config.model.norm in ("ghost", "local"):
        steps["step_with_sync_norm"] = step_contender(
            replaced(config, {"model.norm": "sync"}), world
        )
    return steps
