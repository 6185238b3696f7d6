"""Images read and decoded per core-second, from shards of 256 px JPEGs.

python -m benchmarks.decoding PACS
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from PIL import Image

from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import stored_splits
from msda_dist.data.store import open_store

if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "all").mkdir()
        for number, path in enumerate(sorted(Path(sys.argv[1]).rglob("*.jpg"))[::3]):
            Image.open(path).resize((256, 256)).save(scratch / f"all/{number}.jpg", quality=92)
        build_shards(scratch / "all", scratch / "shards")
        store = open_store(str(scratch / "shards"))
        samples = list(stored_splits(store.manifest, "all")["train"])
        print(
            f"{store.rows(stored_splits(store.manifest, 'all')['train'])['size'].mean():,.0f} bytes"
        )
        rates = {256: [], 224: [], 128: [], 96: []}
        for _ in range(5):
            for size, found in rates.items():
                reader, started = ShardReader(store, (size, size), "squash"), time.process_time()
                for start in range(0, len(samples), 64):
                    reader.read(samples[start : start + 64])
                found.append(len(samples) / (time.process_time() - started))
    for size, found in rates.items():
        print(f"to {size} px: {median(found):,.0f} ({min(found):,.0f} to {max(found):,.0f})")
