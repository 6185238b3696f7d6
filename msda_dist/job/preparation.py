"""All that can be checked and built before the first step, by each rank on its own."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from msda_dist.config.resolving import replaced
from msda_dist.config.schema import PATH_KEYS, Config
from msda_dist.data.demo import demo_shards
from msda_dist.data.features import FeatureReader
from msda_dist.data.feed import Feed
from msda_dist.data.plan import Plan, make_plan
from msda_dist.data.reader import Reader
from msda_dist.data.settings import DEMO_ROOT, DataSettings
from msda_dist.data.store import Store, open_store
from msda_dist.engine.hardware import Numerics, choose_numerics
from msda_dist.engine.world import World
from msda_dist.engine.zero import check_supported
from msda_dist.engine.zero_config import deepspeed_config
from msda_dist.errors import InputError
from msda_dist.job.fitting import check_kept, fitted
from msda_dist.job.norms import set_norms
from msda_dist.job.refusals import check_built, check_kind
from msda_dist.methods.base import Method, Task
from msda_dist.methods.outside import digest
from msda_dist.models.backbone import Backbone
from msda_dist.randomness import key
from msda_dist.storage.files import sha256

METHOD_SOURCE = "the method's source"


@dataclass(frozen=True)
class Prepared:
    config: Config
    """With the target, the sources and the number of steps filled in."""
    plan: Plan
    method: Method
    feed: Feed
    numerics: Numerics
    steps: int
    identity: dict[str, Any]
    """All that can change the result."""
    deepspeed_config: dict[str, Any] | None
    asked: dict[str, Any]
    """The identity before the ghost groups were fitted."""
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
    root = config.data.root
    return open_store(str(demo_shards()) if root == DEMO_ROOT else root, config.storage)


def prepare(config: Config, world: World, has_begun: bool = False) -> Prepared:
    """A run that `has_begun` keeps its ghost groups. A new one's are fitted to `world`."""
    kind, seed, data = config.kind, config.train.seed, config.data
    store = open_data(config)
    plan = make_plan(store, data, seed, kind.trains_on_target_labels)
    check_kind(config, plan)
    store.prepare(store.manifest.shards_of(plan.fingerprints))
    config, steps = completed(config, plan)
    numerics = choose_numerics(config.engine, world.device, steps)

    torch.manual_seed(key(seed, "starting weights"))
    domains = tuple(part.domain for part in plan.labelled)
    task = Task(
        len(plan.classes),
        domains,
        data.height_width,
        config.model,
        plan.target.ids,
        plan.class_shares,
    )
    check_built(method := kind(config.method, task))
    if has_begun:  # The ranks that suit its groups are better advice than another batch.
        check_kept(method, config, world.size)
        check_batches(data, world.size)
    asked = identity_of(config, plan)
    config, notes = fitted(method, config, world.size)
    identity = identity_of(config, plan) if notes else asked
    check_kind(config, plan)
    set_norms(method, config, world.size)
    reader = _reader(store, data, method.backbone)
    feed = Feed(plan, reader, method.needs, data, config.augment, seed, world.rank, world.size)
    zero = None
    if config.engine.strategy == "deepspeed":
        check_supported(config.engine, numerics, method)
        zero = deepspeed_config(config.engine, data.source_batch, world.size, config.optim.clip)
    return Prepared(config, plan, method, feed, numerics, steps, identity, zero, asked, notes)


def completed(config: Config, plan: Plan) -> tuple[Config, int]:
    """With the target, the sources and the number of steps filled in; and that number."""
    epoch = sum(map(len, plan.labelled)) / config.data.source_batch
    steps = config.train.steps or max(1, round(config.train.epochs * epoch))
    config = replaced(config, "data.target", plan.test.domain)
    return replaced(replaced(config, "data.sources", plan.sources), "train.steps", steps), steps


def _reader(store: Store, data: DataSettings, backbone: Backbone) -> Reader:
    if not backbone.is_frozen:
        return Reader(store, data.height_width, data.fit)
    network = backbone.origin["name"].partition("@")[0], backbone.origin["fingerprint"]
    return FeatureReader(store, data.height_width, data.fit, backbone.width, network)


def identity_of(config: Config, plan: Plan) -> dict[str, Any]:
    identity = config.decisive()
    if config.kind.source:  # A method's file may move, but not change.
        identity["method.name"] = config.kind.name
        identity[METHOD_SOURCE] = f"a file with SHA-256 {digest(config.kind.source)[:16]}"
    for name in PATH_KEYS:  # A weights file may move, but not change.
        if isinstance(identity.get(name), str):
            identity[name] = f"a file with SHA-256 {sha256(Path(identity[name]))[:16]}"
    return identity | {f"shards of {name}": value for name, value in plan.fingerprints.items()}
