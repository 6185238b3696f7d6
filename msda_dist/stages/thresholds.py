"""Moving the point at which a class wins, by an offset on its logit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.errors import InputError, unknown
from msda_dist.models.network import ends_in_one_layer
from msda_dist.settings import CommaSeparated, Settings
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data


class ThresholdsOptions(Settings):
    classes: Annotated[tuple[str, ...], CommaSeparated] = ()
    """The classes whose thresholds move."""
    offsets: Annotated[tuple[float, ...], CommaSeparated] = ()
    """What to add to the logit of each. A positive offset trades precision for recall."""


class Thresholds(Stage):
    """The offsets become part of the classifier, so every way of predicting has them."""

    name = "thresholds"
    Options = ThresholdsOptions
    options: ThresholdsOptions
    changes = "confidence"

    def check(self, network: Any, classes: Sequence[str]) -> None:
        options = self.options
        if len(options.classes) != len(options.offsets):
            raise InputError("stages.thresholds needs one of `offsets` for each of `classes`.")
        for name in options.classes:
            if name not in classes:
                raise InputError("stages.thresholds.classes: " + unknown("class", name, classes))
        if not ends_in_one_layer(network):
            raise InputError("The stage thresholds needs a method that ends in one linear layer.")

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        offsets = np.zeros(len(data.splits.classes), np.float32)
        for name, offset in zip(self.options.classes, self.options.offsets, strict=True):
            offsets[data.splits.classes.index(name)] += offset / model.logit_scale
        if model.logit_offsets is not None:
            offsets += model.logit_offsets
        return replace(model, logit_offsets=offsets)
