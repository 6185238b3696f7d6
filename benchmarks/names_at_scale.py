"""`domainnet-siglip` after its feature pass, on stand-in features with DomainNet's counts.

python -m benchmarks.names_at_scale SCRATCH

The images are 8 px and the tower is one random block as wide as SigLIP's. The cache is filled with
Gaussians that form clusters, so that every step runs. Their accuracy means nothing.
"""

import io
import os
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import config_from_words
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.sources.descriptions import benchmark_called
from msda_dist.job.preparation import prepare
from tests.jobs import ALONE, finish, result_of
from tests.towers import tiny_tower

CLASSES, WIDTH = 345, 768
WORDS = [
    *("domainnet-siglip", "data.root=shards", "data.target=real", "data.image_size=8"),
    *("model.backbone=tower", "run.dir=run", "run.snapshots=0", "tracking.enabled=false"),
]


def build():
    random = np.random.default_rng(0)
    with zipfile.ZipFile("images.zip", "w") as archive:
        for domain, described in benchmark_called("domainnet").domains.items():
            for number in range(sum(described.counts.values())):
                pixels = random.integers(256, size=(8, 8), dtype=np.uint8)
                Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
                archive.writestr(f"{domain}/{number % CLASSES}/{number}.jpg", file.getvalue())
    build_shards("images.zip", "shards", workers=2)


def fill_the_cache():
    prepared, random = prepare(config_from_words(WORDS), ALONE), np.random.default_rng(0)
    cache, means = prepared.loader.inputs, random.normal(0, 0.5, (CLASSES, WIDTH))
    for domain in prepared.store.manifest.domains.values():
        offset = random.normal(0, 0.3, WIDTH)
        for shard in domain.shards:
            noise = 0.8 * random.standard_normal((shard.count, WIDTH), np.float32)
            cache.files.keep(shard, means[cache.reader.index(shard)["label"]] + offset + noise)
    return sum(domain.count for domain in prepared.store.manifest.domains.values())


def main(scratch):
    Path(scratch).mkdir(parents=True)
    os.chdir(scratch)
    os.environ["XDG_CACHE_HOME"] = str(Path("cache").resolve())
    build()
    tiny_tower(Path("tower"), "siglip", WIDTH, side=8)
    rows, began = fill_the_cache(), time.perf_counter()
    finish(
        [sys.executable, "-m", "msda_dist", "train", *WORDS],
        env={"OMP_NUM_THREADS": "1"},
        seconds=3600,
    )
    seconds, result = time.perf_counter() - began, result_of()
    cells = [f"{rows:,}", f"{seconds:.0f}", f"{result['peak_memory_gb']['host']:.1f}"]
    print_table([["images", "seconds", "GB"], cells])


if __name__ == "__main__":
    main(*sys.argv[1:])
