"""What several ranks lose by working together: their step beside two others."""

from dataclasses import replace

from msda_dist.bench.contenders import ENDLESS, step_alone
from msda_dist.bench.timing import Contender
from msda_dist.collectives import as_if_alone
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.engine.world import World
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import prepare


def independent_jobs(config: Config, world: World) -> Contender:
    """On every rank at once, a job of one rank with that rank's share of the batch."""
    data = config.data
    for key, value in {
        "data.source_batch": data.source_batch // world.size,
        "data.target_batch": data.target_batch // world.size,
        "data.lanes": 1,
        "model.ghost_groups": max(1, config.model.ghost_groups // world.size),
        "engine.strategy": "ddp",
    }.items():
        config = replaced(config, key, value)
    with as_if_alone():
        alone = step_of(config, World(0, 1, world.device))
    return Contender(as_if_alone()(alone.step))


def step_of(config: Config, world: World) -> Contender:
    prepared = world.together(lambda: prepare(config, world))
    return step_alone(build_learner(replace(prepared, steps=ENDLESS), world))


def other_steps(config: Config, world: World) -> dict[str, Contender]:
    """By their names in the figures. A rank with a single image cannot be a job of its own."""
    steps = {}
    if min(config.data.source_batch, config.data.target_batch) >= 2 * world.size:
        steps["independent_jobs"] = independent_jobs(config, world)
    if config.model.norm in ("ghost", "local"):
        steps["step_with_sync_norm"] = step_of(replaced(config, "model.norm", "sync"), world)
    return steps
