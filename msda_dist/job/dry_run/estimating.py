"""What a run will take: its steps, its time, a GPU's memory, and disk."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from msda_dist.config.resolving import replaced, resolve
from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import joined
from msda_dist.engine.snapshots import snapshot_count, snapshot_samples, thumbnail_size
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job import cost
from msda_dist.job.dry_run.counting import Counts, count
from msda_dist.job.dry_run.gpu_model import Gpu, needed_bytes
from msda_dist.job.dry_run.meta_device import Work
from msda_dist.job.norms import set_norms
from msda_dist.job.preparation import Prepared, check_batches, prepare
from msda_dist.models.backbone import main_backbone
from msda_dist.models.norm import has_batch_norm

MICRO_BATCHES, RECOMPUTING = "engine.micro_batches", "engine.activation_checkpointing"

_USUAL_MICRO_BATCHES = 2, 4, 8
_SECONDS_TO_START = {"gpu": 30, "cpu": 2}
_PASSES_TO_AUGMENT = 20
"""How often compiled augmentation reads or writes each value of a view."""


@dataclass(frozen=True)
class Machine:
    """What to plan for."""

    gpu: Gpu
    gpus: int
    ranks: int
    """Of one run."""
    is_timed: bool = False
    """Whether times come from steps on this machine, and not from the counts."""


@dataclass(frozen=True)
class Memory:
    """What a rank needs under one way of saving memory."""

    setting: dict[str, int | bool]
    counts: Counts
    tensor_bytes: float

    @property
    def gb(self) -> float:
        return needed_bytes(self.tensor_bytes) / 1e9


class Workload:
    """The step of all runs that have the same `cost_key`."""

    def __init__(self, config: Config, machine: Machine) -> None:
        check_batches(config.data, machine.ranks)
        self.config, self.machine = config, machine
        prepared = self._prepared()
        self.notes, self.images_per_step = prepared.notes, prepared.loader.images_per_step
        self.has_text_tower = main_backbone(prepared.method).tower is not None
        self.options: list[Memory] = []
        """The config's own way first, and then those that save more, as far as they are counted."""
        self._count(prepared, until_one_fits=True)
        fitting = (option for option in self.options if self.fits(option))
        self.chosen = next(fitting, self.options[0])

    def fits(self, option: Memory) -> bool:
        return option.gb <= self.machine.gpu.memory_gb

    def all_options(self) -> list[Memory]:
        self._count(self._prepared(), until_one_fits=False)
        return self.options

    def _prepared(self) -> Prepared:
        """Weights change no count, so none are downloaded."""
        values = self.config.public()
        keys = "model.pretrained", "method.manager_pretrained"
        unneeded = {key: False for key in keys if values.get(key, False) in (None, True)}
        world = World(0, self.machine.ranks, torch.device("cpu"))
        return prepare(replaced(self.config, unneeded), world)

    def _count(self, prepared: Prepared, until_one_fits: bool) -> None:
        for setting in _ways_to_save(prepared, self.machine.ranks)[len(self.options) :]:
            config = replaced(prepared.config, setting)
            counts = count(prepared, config, self.machine.ranks)
            held = _tensor_bytes(counts, config, self.machine.ranks)
            self.options.append(Memory(setting, counts, held))
            if until_one_fits and self.fits(self.options[-1]):
                return

    @cached_property
    def timed(self) -> cost.Cost:
        """One rank's share of the batch, in this process."""
        config, ranks = self.config, self.machine.ranks
        if not self.chosen.counts.step.launches:  # No step to time. This predicts at the same cost.
            config = resolve(config.model_dump(mode="json"), {"method.name": "source_only"})
        if config.model.norm == "ghost":
            config = prepare(config, World(0, ranks, torch.device("cpu"))).config
            groups = max(1, config.model.ghost_groups // ranks)
            config = replaced(config, {"model.ghost_groups": groups})
        batches = {
            f"data.{name}": max(2, getattr(config.data, name) // ranks)
            for name in ("source_batch", "target_batch")
        }
        return cost.measure(replaced(config, batches))

    @property
    def step_seconds(self) -> float:
        if self.machine.is_timed:
            return self.timed.step_seconds
        counts, gpu = self.chosen.counts, self.machine.gpu
        update = 3 * counts.gradients + 2 * counts.optimiser
        work = counts.step + Work(traffic=_PASSES_TO_AUGMENT * counts.batch + update)
        return gpu.seconds(work, gpu.training_rate(self.config.engine.precision))

    @property
    def prediction_seconds(self) -> float:
        """For one image. With a frozen backbone it starts from the cached features."""
        if self.machine.is_timed and not self.config.model.frozen:
            return self.timed.image_seconds
        return self.machine.gpu.seconds(self.chosen.counts.prediction, self.machine.gpu.fp32)

    @property
    def feature_seconds(self) -> float:
        """For one image through a frozen backbone."""
        if self.machine.is_timed:  # Timing has filled the cache.
            return 0
        gpu = self.machine.gpu
        rate = gpu.half if self.has_text_tower else gpu.fp32
        return gpu.seconds(self.chosen.counts.features, rate)


def cost_key(config: Config) -> str:
    """A key that is equal for runs with the same networks and passes, whose steps cost the same."""
    values = {
        key: bool(value) if isinstance(value, float) else value
        for key, value in config.public().items()
        if not key.startswith(("train.", "run.", "data.target")) or key == "data.target_batch"
    }
    return json.dumps(values)


def _ways_to_save(prepared: Prepared, ranks: int) -> list[dict[str, int | bool]]:
    """The config's micro-batches, then the larger counts that keep its result, or recomputing."""
    config = prepared.config
    first = config.engine.micro_batches
    ways: list[dict[str, int | bool]] = [{MICRO_BATCHES: first}]
    if config.model.frozen or not prepared.steps:
        return ways
    groups = prepared.method.ghost_groups_
    divisors = [pieces for pieces in range(2, groups + 1) if not groups % pieces]
    is_ghost = config.model.norm == "ghost" and has_batch_norm(main_backbone(prepared.method))
    for pieces in divisors if is_ghost else _USUAL_MICRO_BATCHES:
        with suppress(InputError):
            set_norms(prepared.method, replaced(config, {MICRO_BATCHES: pieces}), ranks)
            ways += [{MICRO_BATCHES: pieces}] if pieces > first else []
    if len(ways) == 1 and not config.engine.activation_checkpointing:
        ways.append({RECOMPUTING: True})
    return ways


def _tensor_bytes(counts: Counts, config: Config, ranks: int) -> float:
    """ZeRO shares out the optimiser's state, and at stage 3 the weights. Gradients count whole."""
    stage = config.engine.zero_stage if config.engine.strategy == "deepspeed" else 0
    optimiser = counts.optimiser / (ranks if stage >= 1 else 1)
    weights = counts.weights / (ranks if stage == 3 else 1)
    buckets = counts.gradients if ranks > 1 else 0
    return counts.peak + counts.batch + weights + optimiser + buckets


@dataclass(frozen=True)
class Estimate:
    """One run. Its sizes are in bytes."""

    workload: Workload
    steps: int
    seconds: float
    checkpoints: float
    other_files: float
    """The final model and the snapshots."""
    features: dict[tuple[Any, ...], int]
    """The images in each shard that a frozen backbone reads. Runs share those of one key."""


def estimate(workload: Workload, config: Config, splits: Splits, steps: int) -> Estimate:
    """`steps` are those that the run trains itself."""
    run, counts, machine = config.run, workload.chosen.counts, workload.machine
    snapshots = snapshot_count(run, steps, workload.images_per_step, splits)
    by_domain, held_out = snapshot_samples(splits, run.snapshot_images)
    rows = sum(map(len, by_domain))
    evaluations = 1 + (steps // run.evaluate_every if run.evaluate_every else 0)
    predicted = snapshots * (rows + len(held_out)) + counts.surveys * len(splits.target)
    predicted += evaluations * (len(splits.test) + sum(map(len, splits.validation)))
    if run.statistics:
        sizes = config.stages.statistics
        predicted += max(sizes.rows, sizes.rows_per_class * len(splits.classes))
    on_cpu = machine.is_timed and workload.timed.device.type == "cpu"
    seconds = _SECONDS_TO_START["cpu" if on_cpu else "gpu"] + steps * workload.step_seconds
    seconds += predicted * workload.prediction_seconds / machine.ranks

    saves = 1.0 if steps else 0.0
    if run.checkpoint_minutes:
        saves += seconds // (60 * run.checkpoint_minutes)
    if run.checkpoint_every and steps:
        saves += (steps - 1) // run.checkpoint_every
    kept = min(saves, run.keep_checkpoints) + bool(run.keep_best)
    snapshot_row = 2 * counts.width + 4 * len(splits.classes)
    thumbnail = 3 * math.prod(thumbnail_size(*config.data.height_width)) if snapshots else 0
    others = counts.final_model + rows * (snapshots * snapshot_row + thumbnail)
    network = config.model.backbone, config.data.height_width, config.data.fit
    read = joined([*splits.labelled, *splits.validation, splits.target, splits.test])
    shards = [segment.shard for segment in read.segments] if config.model.frozen else []
    features = {(*network, shard.path): shard.count for shard in shards}
    checkpoints = kept * (counts.weights + counts.optimiser)
    return Estimate(workload, steps, seconds, checkpoints, others, features)
