"""Choosing a run's kind of input, and passing each image through a frozen backbone once."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from msda_dist import devices
from msda_dist.data.loading.feature_files import FeatureFiles
from msda_dist.data.loading.inputs import CachedFeatures, Inputs, Pixels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Segment, Subset
from msda_dist.data.manifest import Shard
from msda_dist.engine.inference import Inference, predicting
from msda_dist.models.backbone import Backbone
from msda_dist.models.onednn import fastest_linear_layers
from msda_dist.progress import Wait, no_progress, waiting
from msda_dist.storage.upgrades import feature_cache as upgrades
from msda_dist.storage.work_lock import show_progress, work_lock

LARGEST_BATCH = 128
_BATCH = {devices.CPU: 8, devices.GPU: LARGEST_BATCH}
_SHARDS_AT_ONCE = {devices.CPU: 1, devices.GPU: 32}
"""A GPU is through one shard before its loader workers have started."""


def inputs_for(backbone: Backbone, reader: ShardReader, precision: str = "fp32") -> Inputs:
    """This alone decides whether a run reads pixels or features, which have that `precision`."""
    if not backbone.is_frozen:
        return Pixels(reader)
    network = backbone.origin["name"].partition("@")[0], backbone.origin["fingerprint"]
    files = FeatureFiles(reader, backbone.width, network, backbone.normalisation, precision)
    return CachedFeatures(reader, files)


def precision_of_features(backbone: Backbone, device: torch.device, dtype: torch.dtype) -> str:
    """Features have full precision, except those of a vision-language model on a GPU."""
    if dtype == torch.float64:
        return "fp64"
    return "fp16" if backbone.tower and devices.is_gpu(device) else "fp32"


def uncached(inputs: Inputs, shards: Iterable[Shard]) -> list[Shard]:
    """The shards whose features this machine has still to compute. Pixels need none."""
    if not isinstance(inputs, CachedFeatures):
        return []
    return [shard for shard in shards if not inputs.files.has(shard)]


def features_of(backbone: Backbone, images: Tensor) -> Tensor:
    """What the cache holds of `images`. Call it without gradient."""
    with fastest_linear_layers(images):
        return backbone.inputs_from(images)


def fill_feature_cache(
    inference: Inference, subsets: Iterable[Subset], backbone: Backbone, say: Callable[[str], None]
) -> None:
    """The ranks share the work, and each machine keeps all of the result."""
    if not isinstance(inference.inputs, CachedFeatures):
        return
    world, files = inference.world, inference.inputs.files
    kind = devices.GPU if devices.is_gpu(world.device) else devices.CPU
    pixels, at_once = replace(inference.of_pixels(), batch=_BATCH[kind]), _SHARDS_AT_ONCE[kind]
    world.together(lambda: files.folder.mkdir(parents=True, exist_ok=True))
    shards = list(dict.fromkeys(segment.shard for subset in subsets for segment in subset.segments))
    with waiting("Computing features") as wait:
        feature_pass = _FeaturePass(pixels, backbone, files, say, wait)
        missing = feature_pass.missing(shards)
        wait.total = sum(shard.count for shard in missing)
        for start in range(0, len(missing), at_once):
            feature_pass.fill(missing[start : start + at_once])


@dataclass
class _FeaturePass:
    pixels: Inference
    backbone: Backbone
    files: FeatureFiles
    say: Callable[[str], None]
    wait: Wait
    locked: list[Path] = field(default_factory=list)

    def missing(self, shards: list[Shard]) -> list[Shard]:
        """The shards whose features any rank's machine lacks."""
        is_kept = np.all(self.pixels.world.all_gather(list(map(self.files.has, shards))), 0)
        return list(compress(shards, ~is_kept))

    def fill(self, shards: list[Shard]) -> None:
        world = self.pixels.world
        with ExitStack() as exits:
            world.on_rank_zero(lambda: self._lock(shards, exits), is_slow=True)
            for shard in self.missing(shards):
                self._upgrade(shard)
            if missing := self.missing(shards):
                features = self._compute([Segment(each, range(each.count), 0) for each in missing])
                ends = np.cumsum([shard.count for shard in missing])
                for shard, rows in zip(missing, np.split(features, ends[:-1]), strict=True):
                    world.together(partial(self.files.keep, shard, rows))

    def _lock(self, shards: list[Shard], exits: ExitStack) -> None:
        """Another job, such as a trial of the same study, may be at the same shards."""
        waiting = partial(self.say, "Waiting for another job that is computing the same features.")
        self.locked = []
        for path in sorted(set(map(self.files.path, shards))):
            if not exits.enter_context(work_lock(path, waiting)):
                self.say("That job has stalled, so this one computes them too.")
                return
            self.locked.append(path)

    def _upgrade(self, shard: Shard) -> None:
        world, files, shape = self.pixels.world, self.files, (shard.count, self.backbone.width)
        stored = upgrades.old_features(files.folder, files.extractor, files.contents(shard), shape)
        if all(world.all_gather(stored is not None)) and stored is not None:
            rows = upgrades.rows_to_check(shard.count)
            computed = self._compute([Segment(shard, rows, 0)])
            is_sound = upgrades.are_alike(stored[rows], computed, files.precision)
            world.together(lambda: files.keep(shard, stored) if is_sound else None)

    def _compute(self, segments: list[Segment]) -> np.ndarray:
        def outputs(images: Tensor) -> dict[str, Tensor]:
            for path in self.locked:
                show_progress(path)
            features = features_of(self.backbone, images)
            self.wait.advance(len(images) * self.pixels.world.size)
            return {"features": features}

        with predicting(self.backbone, self.pixels.world, full_precision=True):
            if self.files.precision == "fp16":
                self.backbone.low_precision = torch.float16
            return self.pixels.over(Subset("", tuple(segments)), outputs, no_progress)["features"]
