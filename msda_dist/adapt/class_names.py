"""Whether the classes' names mean anything to a vision-language model, judged on the sources."""

from msda_dist.config.schema import Config
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.data.loading.subsets import joined
from msda_dist.engine.feature_cache import features_of
from msda_dist.engine.inference import Inference, predicting
from msda_dist.engine.world import World, device_of_this_rank
from msda_dist.features.grouping import balanced_weights
from msda_dist.job.building import zero_shot_weights
from msda_dist.job.preparation import prepare
from msda_dist.models.backbone import main_backbone

_IMAGES, _BATCH = 64, 8
_MIN_SKILL = 0.6


def are_useful(accuracy: float, classes: int) -> bool:
    """The names must get most of the way from chance to a perfect score."""
    return accuracy >= 1 / classes + _MIN_SKILL * (1 - 1 / classes)


def zero_shot_on_sources(config: Config) -> float:
    """The balanced accuracy of the names alone, on a few training images of each class."""
    world = World.alone(device_of_this_rank(config.engine))
    prepared = prepare(config, world)
    splits, backbone = prepared.splits, main_backbone(prepared.method).to(world.device)
    count = -(-_IMAGES // (len(splits.classes) * len(splits.sources)))
    sample = joined(some_of_each_class([s], count, prepared.store) for s in splits.labelled)
    inputs = Pixels(prepared.loader.inputs.reader)
    inference = Inference(inputs, splits.label_map, world, backbone.mean.dtype, _BATCH, 0)
    with predicting(backbone, world, full_precision=True):
        rows = inference.over(sample, lambda images: {"features": features_of(backbone, images)})
    weights = zero_shot_weights(config, splits, prepared.method, world)
    assert weights is not None
    is_right = (rows["features"] @ weights.T).argmax(1) == rows["labels"]
    return float(balanced_weights(rows["labels"]) @ is_right)
