"""What ten times the classes, or ten times the domains, costs each command.

python -m benchmarks.growth

The images are noise of 8 px, two for each class of a domain, so they grow ten times too.
Times are CPU seconds, without the imports.
"""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from msda_dist.cli import main
from msda_dist.cli.tables import print_table
from msda_dist.data.building.pipeline import build_shards

WARM_UP, SIZES = (4, 3), [(345, 3), (3450, 3), (7, 60), (7, 600)]
COMMANDS = {
    "`train`, 2 steps": "train data.root=shards data.target=d0 data.image_size=8 train.steps=2 "
    "model.backbone=small_cnn run.dir=run tracking.enabled=false",
    "`eval --json`": "eval run --json",
    "`shards info`": "shards info shards",
}


def draw(classes, domains):
    random = np.random.default_rng(0)
    for domain, label, number in np.ndindex(domains, classes, 2):
        (folder := Path(f"images/d{domain}/c{label}")).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def measure(classes, domains):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        draw(classes, domains)
        build_shards(Path("images"), Path("shards"))
        for words in COMMANDS.values():
            started = time.process_time()
            with contextlib.redirect_stdout(io.StringIO()):
                assert main(words.split()) == 0
            yield f"{time.process_time() - started:.2f}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    list(measure(*WARM_UP))
    rows = [
        [f"{classes:,}", str(domains), *measure(classes, domains)] for classes, domains in SIZES
    ]
    print_table([["classes", "domains", *COMMANDS], *rows])
