"""A stage in one file. Copy it into `msda_dist/stages/`, and set `train.stages=nearest_mean`."""

import numpy as np
from pydantic import PositiveFloat

from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.features.linear import Linear
from msda_dist.features.options import ProbeOptions
from msda_dist.settings import Settings
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data


class NearestMeanOptions(Settings):
    temperature: PositiveFloat = 0.1
    """The logits are the negative squared distances, divided by this."""


class NearestMean(Stage):
    """An image gets the class whose mean source feature is nearest."""

    name = "nearest_mean"
    Options = NearestMeanOptions
    changes = "classifier"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        sources = data.source_features(model, ProbeOptions())
        if sources is None:
            return model
        means = world.on_rank_zero(lambda: sources.class_means)
        head = Linear(2 * means, -np.square(means).sum(1)).times(1 / self.options.temperature)
        return model.with_head(head.after_scaling(sources.scale), self.name)
