"""A job whose rank 0 works for longer than the group's time-out."""

import time
from dataclasses import replace
from datetime import timedelta

import torch.distributed as dist

from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.world import init_distributed

with init_distributed(EngineSettings(device="cpu")) as world:
    world.all_gather(None)
    hasty = dist.new_group(backend="gloo", timeout=timedelta(seconds=2))
    world = replace(world, host_group=hasty, timeout=2)
    results = world.all_gather(world.on_rank_zero(lambda: time.sleep(3) or 7, is_slow=True))
    print("all waited" * (results == [7, 7]))
