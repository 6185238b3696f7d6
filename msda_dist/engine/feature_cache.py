"""Passing each image through a frozen backbone once, in full precision."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from filelock import FileLock

from msda_dist.data.loading.features import FeatureReader
from msda_dist.data.loading.subsets import Segment, Subset
from msda_dist.engine.inference import Inference, predicting
from msda_dist.methods.base import Method

_BATCH = {"cpu": 8, "cuda": 128}


def fill_feature_cache(
    reader: FeatureReader,
    subsets: Iterable[Subset],
    method: Method,
    inference: Inference,
    say: Callable[[str], None],
) -> None:
    """The ranks share the work, and each machine keeps all of it."""
    world = inference.world
    pixels = replace(inference.of_pixels(), batch=_BATCH[world.device.type])
    world.together(lambda: reader.folder.mkdir(parents=True, exist_ok=True))
    shards = list(dict.fromkeys(segment.shard for subset in subsets for segment in subset.segments))
    for number, shard in enumerate(shards, 1):
        with ExitStack() as exits:
            if world.rank == 0:  # Another trial of a study may be at the same shard.
                exits.enter_context(FileLock(reader.path(shard).with_suffix(".lock")))
            if all(world.all_gather(reader.has(shard))):
                continue
            say(f"Computing features: shard {number} of {len(shards)}.")
            whole = Subset("", (Segment(shard, range(shard.count), 0),))
            with predicting(method, world, full_precision=True):
                rows = pixels.over(
                    whole, lambda _, images: method.backbone.fixed(images).cpu().numpy()
                )
            world.together(lambda s=shard, r=rows: reader.keep(s, np.concatenate(r)))  # type: ignore[misc]
