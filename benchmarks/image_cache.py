"""Images that one core delivers for `minidomainnet`'s steps, streamed and from the cache.

python -m benchmarks.image_cache

The shards hold 256 px JPEGs. A delivery is all of the loader's work: the samples, their pixels at
96 px, their labels, and the parameters of their views. With a worker, the time is that of the
worker and the receiving process together, on one core.
"""

import os
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.figures import median_and_range
from benchmarks.photos import draw_photos
from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import config_from_words
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.workers import loading
from msda_dist.engine.image_cache import set_up_cache
from msda_dist.engine.world import World
from msda_dist.job.preparation import prepare

IMAGES, FIRST_EPOCH, ROUNDS = 8192, 10, 5
CASES = {  # `data.cache`, `data.workers`, and the steps of a round.
    "Decoding": ("off", 0, 4),
    "From the cache": ("memory", 0, 40),
    "From the cache, through a worker that shares the core": ("memory", 1, 40),
}


def rates(shards, cache, workers, steps):
    words = f"data.root={shards}", "data.target=d0", "data.protocol=whole", f"data.cache={cache}"
    config = config_from_words(["minidomainnet", *words, "model.pretrained=false"])
    loader = prepare(config, world := World(0, 1, torch.device("cpu"))).loader
    set_up_cache(loader, world)
    with loading(loader.load, range(FIRST_EPOCH + ROUNDS * steps + 2), workers, False) as batches:
        for _ in range(FIRST_EPOCH):
            next(batches)
        for _ in range(ROUNDS):
            started = time.perf_counter()
            for _ in range(steps):
                next(batches)
            yield steps * loader.images_per_step / (time.perf_counter() - started)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        draw_photos(Path(scratch, "images"), IMAGES)
        build_shards(Path(scratch, "images"), Path(scratch, "shards"))
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        found = {name: list(rates(f"{scratch}/shards", *case)) for name, case in CASES.items()}
    print_table([["", "images/s"], *([name, median_and_range(found[name])] for name in CASES)])
