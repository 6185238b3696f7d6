"""A CPU rank's memory and speed under DDP and each stage of ZeRO, over a few steps on four ranks.

python -m benchmarks.memory [RECIPE] [key=value ...]

A run's evaluation and saving are left out.
"""

import ctypes
import json
import os
import sys
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile

import psutil

from msda_dist.bench.timing import TurnTimer
from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import config_from_words
from msda_dist.engine.hardware import peak_memory_gb
from msda_dist.engine.world import init_distributed
from tests.jobs import advance, finish, learner_for, torchrun

RANKS = 4
STRATEGIES = {"DDP": ["engine.strategy=ddp"]} | {
    f"ZeRO {stage}": ["engine.strategy=deepspeed", f"engine.zero_stage={stage}"]
    for stage in range(4)
}


def run_rank(path, *words):
    """Rank 0 writes the cells of a row to `path`."""
    with init_distributed(config_from_words(words).engine) as world:
        learner, watch, steps = learner_for(words, world), TurnTimer(world, 0), count()
        seconds = [watch.seconds(lambda: advance(learner, [next(steps)])) for _ in range(7)][2:]
        peak = max(world.all_gather(peak_memory_gb(world.device)["host"]))
        ctypes.CDLL(None).malloc_trim(0)  # Or what a step has freed would count as held.
        held = max(world.all_gather(psutil.Process().memory_info().rss)) / 1e9
        speed = learner.loader.images_per_step / median(seconds)
        cells = [f"{held:.2f}", f"{peak:.2f}", f"{speed:.1f}"]
        world.on_rank_zero(lambda: Path(path).write_text(json.dumps(cells)))


def main(*words):
    table = [["a rank", "GB held between steps", "GB at the peak", "images/s, of all ranks"]]
    for name, own in STRATEGIES.items():
        with NamedTemporaryFile() as file:
            job = torchrun(RANKS, [file.name, *words, *own, "engine.device=cpu"], __spec__.name)
            finish(job, seconds=3600)
            table.append([name, *json.load(file)])
    print_table(table)


if __name__ == "__main__":
    (run_rank if "RANK" in os.environ else main)(*sys.argv[1:])
