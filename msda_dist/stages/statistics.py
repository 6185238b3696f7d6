"""Measuring what a model remembers of its images, for unknown images, drift and `--from`."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from msda_dist.data.appearance import appearance_statistics, noise_images
from msda_dist.data.loading.groups import Groups
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.manifest import NO_GROUP
from msda_dist.engine.inference import predicting
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.outputs import plain_features
from msda_dist.engine.world import World
from msda_dist.features.options import ProbeOptions
from msda_dist.models.backbone import main_backbone
from msda_dist.monitoring.statistics import Statistics
from msda_dist.settings import Added, Settings
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data

_IMAGES_AT_ONCE = 64


class StatisticsOptions(Settings):
    rows: Annotated[PositiveInt, Added(before=2000)] = 2000
    """The statistics take about this many images of the target, and of the sources."""
    rows_per_class: Annotated[NonNegativeInt, Added(before=10)] = 10
    """With many classes, they take this many for each class instead."""


class FeatureStatistics(Stage):
    name = "statistics"
    Options = StatisticsOptions
    options: StatisticsOptions

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        splits = data.splits
        if model.statistics:  # Its network is the same, so only the predictions can have changed.
            return replace(model, statistics=_recounted(model.statistics, model, splits))
        sizes = ProbeOptions(**self.options.model_dump())
        if (sources := model.sources or data.source_features(model, sizes)) is None:
            return model
        sample = splits.sample_of(splits.target, sizes.max_rows(len(splits.classes)))
        outputs = model.outputs(sample)
        pixels = replace(model.cache.inference.without_labels().of_pixels(), batch=_IMAGES_AT_ONCE)
        target = pixels.over(sample, lambda images: {"looks": appearance_statistics(images)})
        target |= {"features": outputs.backbone_features, "predictions": outputs.predictions}
        target["has_named_group"] = outputs.groups != NO_GROUP

        def measure() -> Statistics:
            target["groups"] = Groups(splits.groups.store, sample, counts_copies=True).of(sample)
            sites, noise = _flags_by_site(splits, sample), _noise_features(model.network)
            return Statistics.fit(data.source_names, sources, target, sites, noise)

        return replace(model, statistics=world.on_rank_zero(measure, is_slow=True))


def _recounted(statistics: Statistics, model: ModelState, splits: Splits) -> Statistics:
    predictions, references = model.predictions(splits.target), dict(statistics.sites)
    for name, flags in _flags_by_site(splits, splits.target).items():
        counts = np.bincount(predictions[flags], minlength=len(splits.classes))
        references[name] = references[name]._replace(predicted=counts)
    return replace(statistics, sites=references)


def _flags_by_site(splits: Splits, subset: Subset) -> dict[str, np.ndarray]:
    """The rows of each of the target's sites, and of all together."""
    numbers = splits.sites_of(subset)
    flags = {name: numbers == number for number, name in enumerate(splits.sites)}
    return flags | {splits.target.domain: np.ones(len(subset), bool)}


def _noise_features(network: Any) -> np.ndarray:
    backbone = main_backbone(network)
    with predicting(network, None, full_precision=True):
        inputs = backbone.inputs_from(noise_images(backbone.height_width).to(backbone.mean))
        return plain_features(network, inputs, network.predict(inputs)[1]).cpu().numpy()
