"""Measuring what a model remembers of its images."""

from dataclasses import replace
from typing import Any

import numpy as np

from msda_dist.data.loading.splits import Splits
from msda_dist.data.look import look_of, noise_images
from msda_dist.engine.inference import Inference
from msda_dist.engine.refitting import outputs_of
from msda_dist.models.backbone import main_backbone
from msda_dist.refitting.sources import Sources
from msda_dist.refitting.statistics import Statistics

_ROWS, _ROWS_OF_A_CLASS = 2000, 10
_IMAGES_AT_ONCE = 64


def rows_for_statistics(classes: int) -> int:
    return max(_ROWS, _ROWS_OF_A_CLASS * classes)


def measure_statistics(
    network: Any, sources: Sources, names: tuple[str, ...], splits: Splits, inference: Inference
) -> Statistics:
    """Every rank calls this, with the network set up for predicting. `names` are the sources'."""
    sample = splits.sample_of(splits.target, rows_for_statistics(len(splits.classes)))
    unlabelled, backbone = inference.without_labels(), main_backbone(network)
    target = unlabelled.over(sample, lambda inputs: outputs_of(network, inputs))
    pixels = replace(unlabelled.of_pixels(), batch=_IMAGES_AT_ONCE)
    target |= pixels.over(sample, lambda images: {"looks": look_of(images)})
    numbers = splits.sites_of(sample)
    sites = {name: numbers == n for n, name in enumerate(splits.sites)}
    sites |= {splits.target.domain: np.ones(len(sample), bool)}

    def measured() -> Statistics:
        images = noise_images(backbone.height_width).to(backbone.mean)
        noise = outputs_of(network, backbone.inputs_from(images))["features"].cpu().numpy()
        return Statistics.of(names, sources, target, sites, noise)

    return inference.world.on_rank_zero(measured, has_deadline=True)
