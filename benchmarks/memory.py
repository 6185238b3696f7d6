"""A rank's peak memory and speed over a few steps, without the evaluation and saving of a run.

torchrun --nproc_per_node=N -m benchmarks.memory [RECIPE] [key=value ...]
"""

import ctypes
import sys
from itertools import count
from statistics import median

import psutil

from msda_dist.bench.timing import TurnTimer
from msda_dist.config.resolving import config_from_words
from msda_dist.engine.hardware import peak_memory_gb
from msda_dist.engine.world import init_distributed
from tests.jobs import advance, learner_for

if __name__ == "__main__":
    with init_distributed(config_from_words(sys.argv[1:]).engine) as world:
        learner, watch, steps = learner_for(sys.argv[1:], world), TurnTimer(world, 0), count()
        seconds = [watch.seconds(lambda: advance(learner, [next(steps)])) for _ in range(7)][2:]
        peaks = world.all_gather(peak_memory_gb(world.device))
        ctypes.CDLL(None).malloc_trim(0)  # Or what a step has freed would count as held.
        held = max(world.all_gather(psutil.Process().memory_info().rss)) / 1e9
        if world.rank == 0:
            print(f"{learner.loader.images_per_step / median(seconds):,.1f} images/s", end="")
            for kind in peaks[0]:
                print(f", {max(peak[kind] for peak in peaks):.2f} GB at most on the {kind}", end="")
            print(f", {held:.2f} GB held on the host between steps")
