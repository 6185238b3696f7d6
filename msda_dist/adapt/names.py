"""Whether the classes' names mean anything to a vision-language model, judged on the sources."""

import numpy as np

from msda_dist.config.schema import Config
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.feature_cache import features_of
from msda_dist.engine.inference import Inference, predicting
from msda_dist.engine.world import init_distributed
from msda_dist.features.linear import balanced
from msda_dist.job.preparation import prepare
from msda_dist.job.starting import names_of
from msda_dist.models.backbone import main_backbone

_IMAGES, _BATCH = 64, 8
_LEAST_SKILL = 0.6


def are_useful(accuracy: float, classes: int) -> bool:
    """They must get most of the way from chance to a perfect score."""
    return accuracy >= 1 / classes + _LEAST_SKILL * (1 - 1 / classes)


def zero_shot_on_sources(config: Config) -> float:
    """The balanced accuracy of the names alone, on a few training images of each class."""
    with init_distributed(config.engine) as world:
        prepared = prepare(config, world)
        splits, backbone = prepared.splits, main_backbone(prepared.method).to(world.device)
        most = -(-_IMAGES // (len(splits.classes) * len(splits.sources)))
        parts = (some_of_each_class([each], most, prepared.store) for each in splits.labelled)
        sample, inputs = sum(parts, Subset("", ())), Pixels(prepared.loader.inputs.reader)
        inference = Inference(inputs, splits.label_map, world, backbone.mean.dtype, _BATCH, 0)
        with predicting(backbone, world, full_precision=True):
            rows = inference.over(
                sample, lambda images: {"features": features_of(backbone, images)}
            )
        names = np.asarray(names_of(prepared.method, config, splits, inference))
    right = (rows["features"] @ names.T).argmax(1) == rows["labels"]
    return float(balanced(rows["labels"]) @ right)
