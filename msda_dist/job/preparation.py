"""All that can be checked and built before the first step, by each rank on its own."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from msda_dist.config.resolving import replaced
from msda_dist.config.schema import PATH_KEYS, Config
from msda_dist.data.building.demo import demo_shards
from msda_dist.data.loading.batch_loader import BatchLoader
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import Splits, make_splits
from msda_dist.data.settings import DEMO_ROOT, DataSettings
from msda_dist.data.store import Store, open_store
from msda_dist.engine.feature_cache import inputs_for, precision_of_features
from msda_dist.engine.hardware import Numerics, choose_numerics, choose_workers
from msda_dist.engine.world import World
from msda_dist.engine.zero import check_supported
from msda_dist.engine.zero_config import deepspeed_config
from msda_dist.errors import InputError
from msda_dist.job.ghost_groups import check_resumed_groups, fit_groups
from msda_dist.job.norms import set_norms
from msda_dist.job.passes import fit_passes, set_domain_passes
from msda_dist.job.starting import start_from_file, start_from_model
from msda_dist.job.validation import check_built, check_method_class
from msda_dist.methods.base import Method, Task
from msda_dist.models.backbone import main_backbone
from msda_dist.randomness import key
from msda_dist.runs import method_source
from msda_dist.runs.stored_model import stored_model
from msda_dist.stages.training import Training
from msda_dist.stages.zero_shot import ZeroShot
from msda_dist.storage.files import sha256
from msda_dist.storage.settings import StorageSettings


@dataclass(frozen=True)
class Prepared:
    config: Config
    """The target, the sources and the number of steps are filled in."""
    store: Store
    splits: Splits
    method: Method
    loader: BatchLoader
    numerics: Numerics
    steps: int
    identity: dict[str, Any]
    """All that can change the result."""
    deepspeed_config: dict[str, Any] | None
    asked: dict[str, Any]
    """The identity before the ghost groups and the passes were fitted."""
    notes: list[str]
    """What was changed to make the run fit, for the user to be told."""


def check_batches(data: DataSettings, ranks: int) -> None:
    unit = math.lcm(ranks, data.lanes)
    for name, batch in ("source_batch", data.source_batch), ("target_batch", data.target_batch):
        if batch % unit:
            among = f"{ranks} ranks" if batch % ranks else f"{data.lanes} lanes"
            nearest = max(unit, (batch + unit // 2) // unit * unit)
            raise InputError(
                f"data.{name}={batch} is the batch of all ranks together, and {among} do not "
                f"divide it. The nearest that works is data.{name}={nearest}."
            )


def open_data(config: Config) -> Store:
    return open_shards(config.data.root, config.storage)


def open_shards(root: str, settings: StorageSettings) -> Store:
    return open_store(str(demo_shards()) if root == DEMO_ROOT else root, settings)


def prepare(config: Config, world: World, has_begun: bool = False) -> Prepared:
    """A run that `has_begun` keeps its ghost groups. A new one's are fitted to `world`."""
    method_class, seed, data = config.method_class, config.train.seed, config.data
    store = open_data(config)
    splits = make_splits(store, data, seed, method_class.trains_on_target_labels)
    check_method_class(config, splits)
    store.prepare(store.manifest.shards_of(splits.fingerprints))
    config, steps = completed(config, splits)
    numerics = choose_numerics(config.engine, world.device, steps)

    domains = tuple(subset.domain for subset in splits.labelled)
    start = stored_model(config.model.pretrained)
    task = Task(
        len(splits.classes),
        domains,
        data.height_width,
        config.model,
        splits.target.ids,
        splits.class_shares,
        start.description.architecture if start else None,
    )
    method = _build_method(config, task)
    if has_begun:  # The ranks that suit its groups are better advice than another batch.
        check_resumed_groups(method, config, world.size)
        check_batches(data, world.size)
    asked = identity_of(config, splits)
    config, notes = fit_groups(method, config, world.size)
    config, on_passes = fit_passes(method, config, len(domains), world.size, has_begun)
    if on_passes:
        method = _build_method(config, task)
    notes += on_passes
    identity = identity_of(config, splits) if notes else asked
    starts_from_names = config.stage_names[0] == ZeroShot.name
    if start and not starts_from_names:
        left = start_from_model(method, start, splits.classes)
        notes += left
        if left and not domains:
            raise InputError(f"{left[0]} Without sources it needs that. Undo the difference.")
    elif start:
        notes.append(f"The text head takes the place of the classifier in {start.folder.path}.")
    elif not starts_from_names:
        notes += start_from_file(method, config.model.pretrained, splits.classes)
    check_method_class(config, splits)
    for name in config.train.stages:
        config.stages.build(name).check(method, splits.classes)
    set_norms(method, config, world.size)
    set_domain_passes(method, config, len(domains), world.size)
    backbone, reader = main_backbone(method), ShardReader(store, data.height_width, data.fit)
    precision = precision_of_features(backbone, world.device, numerics.dtype)
    inputs = inputs_for(backbone, reader, precision)
    workers = choose_workers(data.workers, world.device, data.batch_bytes(world.size))
    place = world.rank, world.size, workers
    loader = BatchLoader(splits, inputs, method.needs, data, config.augment, seed, *place)
    zero = None
    if config.engine.strategy == "deepspeed":
        check_supported(config.engine, numerics, method)
        zero = deepspeed_config(config.engine, data.source_batch, world.size, config.optim.clip)
    return Prepared(
        config, store, splits, method, loader, numerics, steps, identity, zero, asked, notes
    )


def _build_method(config: Config, task: Task) -> Method:
    torch.manual_seed(key(config.train.seed, "starting weights"))
    method = config.method_class(config.method, task)
    check_built(method, config)
    return method


def completed(config: Config, splits: Splits) -> tuple[Config, int]:
    """Fill in the target, the sources and the number of steps. That number is also returned."""
    sizes = list(map(len, splits.labelled or [splits.target]))
    images = len(sizes) * min(sizes) if config.data.sampling == "equal" else sum(sizes)
    epoch = images / (config.data.source_batch if splits.labelled else config.data.target_batch)
    steps = config.train.steps or max(1, round(config.train.epochs * epoch))
    domains = {"data.target": splits.test.domain, "data.sources": splits.sources or None}
    if Training.name not in config.stage_names:  # Its length must not change its identity.
        return replaced(config, domains | {"train.steps": 1}), 0
    return replaced(config, domains | {"train.steps": steps}), steps


def identity_of(config: Config, splits: Splits) -> dict[str, Any]:
    identity = config.identity()
    if config.method_class.source:  # A method's file may move, but not change.
        identity["method.name"] = config.method_class.name
        identity |= method_source.identity(config.method_class.source)
    for name in PATH_KEYS:  # A weights file may move, but not change.
        if isinstance(identity.get(name), str):
            identity[name] = f"a file with SHA-256 {sha256(Path(identity[name]))[:16]}"
    return identity | {f"shards of {name}": value for name, value in splits.fingerprints.items()}
