"""Measuring what a model remembers of its images."""

from dataclasses import replace

import numpy as np

from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.look import look_of, noise_images
from msda_dist.engine.inference import predicting
from msda_dist.engine.outputs import ModelOutputs, plain_features
from msda_dist.features.sources import Sources
from msda_dist.models.backbone import main_backbone
from msda_dist.monitoring.statistics import Statistics

_ROWS, _ROWS_OF_A_CLASS = 2000, 10
_IMAGES_AT_ONCE = 64


def rows_for_statistics(classes: int) -> int:
    return max(_ROWS, _ROWS_OF_A_CLASS * classes)


def target_sample(splits: Splits) -> Subset:
    return splits.sample_of(splits.target, rows_for_statistics(len(splits.classes)))


def statistics_of(
    outputs: ModelOutputs, sources: Sources, names: tuple[str, ...], splits: Splits
) -> Statistics:
    """Every rank calls this. `names` are the sources'."""
    network, inference = outputs.network, outputs.inference
    sample = target_sample(splits)
    target = outputs.of(sample, "predictions", "plain_features")
    target["features"] = target.pop("plain_features")
    pixels = replace(inference.without_labels().of_pixels(), batch=_IMAGES_AT_ONCE)
    target |= pixels.over(sample, lambda images: {"looks": look_of(images)})
    numbers = splits.sites_of(sample)
    sites = {name: numbers == n for n, name in enumerate(splits.sites)}
    sites |= {splits.target.domain: np.ones(len(sample), bool)}

    def measured() -> Statistics:
        backbone = main_backbone(network)
        with predicting(network, None, full_precision=True):
            inputs = backbone.inputs_from(noise_images(backbone.height_width).to(backbone.mean))
            noise = plain_features(network, inputs, network.predict(inputs)[1]).cpu().numpy()
        return Statistics.of(names, sources, target, sites, noise)

    return inference.world.on_rank_zero(measured, is_slow=True)
