"""Choosing a run's kind of input, and passing each image through a frozen backbone once."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from msda_dist.data.loading.inputs import CachedFeatures, Inputs, Pixels
from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.subsets import Segment, Subset
from msda_dist.data.manifest import Shard
from msda_dist.engine.inference import Inference, predicting
from msda_dist.models.backbone import Backbone
from msda_dist.models.onednn import OneDnnLinear, is_faster_for

_BATCH = {"cpu": 8, "cuda": 128}
_SHARDS_AT_ONCE = {"cpu": 1, "cuda": 32}
"""A GPU is through one shard before its loader workers have started."""


def inputs_for(backbone: Backbone, reader: Reader) -> Inputs:
    """This alone decides whether a run reads pixels or features."""
    if not backbone.is_frozen:
        return Pixels(reader)
    network = backbone.origin["name"].partition("@")[0], backbone.origin["fingerprint"]
    return CachedFeatures(reader, backbone.width, network)


def uncached(inputs: Inputs, shards: Iterable[Shard]) -> list[Shard]:
    """The shards whose features this machine has still to compute. Pixels need none."""
    return [each for each in shards if isinstance(inputs, CachedFeatures) and not inputs.has(each)]


def features_of(backbone: Backbone, images: Tensor) -> Tensor:
    """What the cache holds of `images`. Call it without gradient."""
    with OneDnnLinear() if is_faster_for(images) else nullcontext():
        return backbone.inputs_from(images)


def fill_feature_cache(
    inference: Inference, subsets: Iterable[Subset], backbone: Backbone, say: Callable[[str], None]
) -> None:
    """The ranks share the work, and each machine keeps all of the result.

    It is in full precision, but for a vision-language model on a GPU, which takes fp16.
    """
    world, cache, kind = inference.world, inference.inputs, inference.world.device.type
    if not isinstance(cache, CachedFeatures):
        return
    pixels, at_once = replace(inference.of_pixels(), batch=_BATCH[kind]), _SHARDS_AT_ONCE[kind]
    world.together(lambda: cache.folder.mkdir(parents=True, exist_ok=True))
    shards = list(dict.fromkeys(segment.shard for subset in subsets for segment in subset.segments))
    for start in range(0, len(shards), at_once):
        group = shards[start : start + at_once]
        with ExitStack() as exits:
            # Another trial of a study may be at the same shards.
            for path in sorted(set(map(cache.path, group))) if world.rank == 0 else ():
                exits.enter_context(FileLock(path.with_suffix(".lock")))
            kept = np.all(world.all_gather(list(map(cache.has, group))), 0)
            if not (missing := list(compress(group, ~kept))):
                continue
            say(f"Computing features: shard {start + 1} of {len(shards)}.")
            whole = Subset("", tuple(Segment(shard, range(shard.count), 0) for shard in missing))
            with predicting(backbone, world, full_precision=True):
                if backbone.tower and kind == "cuda" and inference.dtype == torch.float32:
                    backbone.low_precision = torch.float16
                rows = pixels.over(whole, lambda x: {"features": features_of(backbone, x)})
            ends = np.cumsum([shard.count for shard in missing])
            for shard, own in zip(missing, np.split(rows["features"], ends[:-1]), strict=True):
                world.together(partial(cache.keep, shard, own))
