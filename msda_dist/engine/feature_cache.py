"""Choosing a run's kind of input, and passing each image through a frozen backbone once."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial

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
    """The ranks share the work, in full precision, and each machine keeps all of the result."""
    world, cache = inference.world, inference.inputs
    if not isinstance(cache, CachedFeatures):
        return
    pixels = replace(inference.of_pixels(), batch=_BATCH[world.device.type])
    world.together(lambda: cache.folder.mkdir(parents=True, exist_ok=True))
    shards = list(dict.fromkeys(segment.shard for subset in subsets for segment in subset.segments))
    for number, shard in enumerate(shards, 1):
        with ExitStack() as exits:
            if world.rank == 0:  # Another trial of a study may be at the same shard.
                exits.enter_context(FileLock(cache.path(shard).with_suffix(".lock")))
            if all(world.all_gather(cache.has(shard))):
                continue
            say(f"Computing features: shard {number} of {len(shards)}.")
            whole = Subset("", (Segment(shard, range(shard.count), 0),))
            with predicting(backbone, world, full_precision=True):
                rows = pixels.over(
                    whole, lambda images: {"features": features_of(backbone, images)}
                )
            world.together(partial(cache.keep, shard, rows["features"]))
