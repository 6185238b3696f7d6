"""Temperature scaling: one factor on the logits, so that confidence matches accuracy."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from msda_dist.data.loading.subsets import joined
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.features.linear import fit_logit_scale, logit_scale_for_confidence
from msda_dist.models.network import ends_in_one_layer
from msda_dist.settings import Fraction, Settings
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data

_MAX_CONFIDENCE, _MIN_ABOVE_CHANCE = 0.99, 0.02


class CalibrationOptions(Settings):
    accuracy: Fraction | None = None
    """Set the mean confidence on the target to this. Default: fit the temperature to the labels of
    the sources' held-out images."""
    rows: PositiveInt = 8192
    """Calibration reads about this many images at most."""


class Calibration(Stage):
    """A model stays as it is if its logits are not one layer's, or if no image is held out."""

    name = "calibration"
    Options = CalibrationOptions
    options: CalibrationOptions
    changes = "confidence"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        splits, accuracy, count = data.splits, self.options.accuracy, self.options.rows
        if not (model.head or ends_in_one_layer(model.network)):
            return model
        if accuracy is not None:
            logits = model.outputs(splits.sample_of(data.target, count)).logits
            lowest = 1 / len(splits.classes) + _MIN_ABOVE_CHANCE
            confidence = min(max(accuracy, lowest), _MAX_CONFIDENCE)
            scale = world.on_rank_zero(lambda: logit_scale_for_confidence(logits, confidence))
        elif splits.validation:
            of_a_source = -(-count // len(splits.validation))
            rows = model.outputs(joined(s.between(0, of_a_source) for s in splits.validation))
            weights = np.full(len(rows.ids), 1 / len(rows.ids))
            scale = world.on_rank_zero(lambda: fit_logit_scale(rows.logits, rows.labels, weights))
        else:
            return model
        return replace(model, logit_scale=model.logit_scale * scale)
