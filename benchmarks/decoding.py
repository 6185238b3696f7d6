"""Images read and decoded per core-second, from shards of 256 px JPEGs.

python -m benchmarks.decoding
"""

import tempfile
import time
from pathlib import Path

import torch

from benchmarks.figures import median_and_range
from benchmarks.photos import draw_photos
from msda_dist.cli.tables import print_table
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store

IMAGES, BATCH, ROUNDS, SIZES = 4096, 64, 5, (256, 224, 128, 96)


def rate(store, size):
    samples = [s for name in store.manifest.domains for s in whole_domain(store.manifest, name)]
    reader, started = ShardReader(store, (size, size), "squash"), time.process_time()
    for start in range(0, len(samples), BATCH):
        reader.read(samples[start : start + BATCH])
    return len(samples) / (time.process_time() - started)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        draw_photos(Path(scratch, "images"), IMAGES)
        build_shards(Path(scratch, "images"), Path(scratch, "shards"))
        store = open_store(f"{scratch}/shards")
        rounds = [[rate(store, size) for size in SIZES] for _ in range(ROUNDS)]
    cells = map(median_and_range, zip(*rounds, strict=True))
    print_table([["decoded to", *(f"{size} px" for size in SIZES)], ["images/s", *cells]])
