"""A finished run of `msda adapt`, loaded as a model that further stages can start from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from msda_dist.adapt import folder
from msda_dist.adapt.fit_cache import DiskFitCache
from msda_dist.adapt.setup import Setup
from msda_dist.config.schema import Config
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import Splits, make_splits
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.engine.feature_cache import inputs_for, precision_of_features
from msda_dist.engine.hardware import choose_workers
from msda_dist.engine.inference import Inference
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job.building import MIN_INFERENCE_BATCH, cache_features, zero_shot_weights
from msda_dist.job.preparation import open_data
from msda_dist.models.backbone import main_backbone
from msda_dist.models.weight_files import fingerprint
from msda_dist.monitoring.statistics import Statistics
from msda_dist.runs.display import Display
from msda_dist.runs.folder import RECORD, STATISTICS, RunFolder
from msda_dist.serving.model import Model
from msda_dist.stages.data import Data

_HELD_OUT_OF_A_SOURCE = 1000


@dataclass(frozen=True)
class TrainedRun:
    path: Path
    """The run's folder, or that of the model which `--from` gave."""
    id: str
    model: ModelState
    data: Data
    takes_another_head: bool
    """False if a user's method predicts with its own code."""
    out_of_fold: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For each target row whose label it has learnt, the cross-validated logits."""


def load_run(setup: Setup, name: str, world: World) -> TrainedRun:
    """Every rank calls this, and shares in computing the outputs. Each can then use it alone."""
    config, path = setup.config(folder.SOURCE_ONLY_RUN), folder.model_of(setup.out, name)
    return load_run_at(path, setup, config, world, has_statistics=name in folder.runs_in(setup.out))


def load_run_at(
    path: Path, setup: Setup, config: Config, world: World, has_statistics: bool = True
) -> TrainedRun:
    """The statistics of a model that `--from` gave describe the site that it came from."""
    splits = make_splits(open_data(config), config.data, config.train.seed)
    stored = Model(path, world.device.type)
    shared, network = _output_cache(stored, config, splits, world), stored.network

    run_id = (RunFolder(path).read(RECORD) or {"id": folder.START})["id"]
    data = Data(splits, splits.target, fit_cache=DiskFitCache(setup.out / folder.FITS, run_id))
    if folder.is_source_free(setup.out):
        start = _statistics_of_start(setup.out)
        weights = start.classes.names * start.classes.scale if len(start.classes.names) else None
        data = replace(data, zero_shot_weights=weights, source_statistics=start)
    else:
        data = replace(data, zero_shot_weights=zero_shot_weights(config, splits, network, world))

    # All ranks fill the cache's files together. The model that is returned reads them alone.
    shared.keep(joined([splits.target, held_out_sample(splits)]))
    if splits.sources:
        rows = config.stages.probe.max_rows(len(splits.classes))
        shared.keep(data.source_sample(rows, shared.inference.inputs.reader.store))
    alone = replace(shared.inference, world=World.alone(world.device))
    cache = OutputCache(network, alone, splits, on_disk=True)
    model = ModelState(cache, statistics=stored.statistics if has_statistics else None)
    return TrainedRun(path, run_id, model, data, not stored.description.needs_method)


def load_model_state(path: Path, config: Config, splits: Splits, world: World) -> ModelState:
    """A run's model, whose passes over images all ranks share."""
    return ModelState(_output_cache(Model(path, world.device.type), config, splits, world))


def _output_cache(stored: Model, config: Config, splits: Splits, world: World) -> OutputCache:
    store = open_data(config)
    store.prepare(store.manifest.shards_of(splits.fingerprints))
    network, backbone = stored.network, main_backbone(stored.network)
    backbone.origin["fingerprint"] = fingerprint(backbone.net)  # The caches know it by this.
    reader = ShardReader(store, config.data.height_width, config.data.fit)
    inputs = inputs_for(
        backbone, reader, precision_of_features(backbone, world.device, torch.float32)
    )
    batch = max(MIN_INFERENCE_BATCH, config.data.source_batch // world.size)
    workers = choose_workers(config.data.workers, world.device, config.data.image_bytes * batch)
    inference = Inference(inputs, splits.label_map, world, torch.float32, batch, workers)
    cache_features(network, inference, config, splits, Display(shown=world.rank == 0))
    return OutputCache(network, inference, splits, on_disk=True)


def held_out_sample(splits: Splits) -> Subset:
    return joined(subset.between(0, _HELD_OUT_OF_A_SOURCE) for subset in splits.validation)


def _statistics_of_start(out: Path) -> Statistics:
    if (found := Statistics.read(out / folder.START / STATISTICS)) is None:
        raise InputError(f"{out / folder.START} has lost its {STATISTICS}. Choose another --out.")
    return found
