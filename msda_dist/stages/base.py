"""What a stage is: it takes a model and data, and returns a model.

    for stage in stages:
        model = stage.fit(model, data, world)

Every rank calls `fit`, and gets the same model. All ranks share in a model's `outputs`. Arithmetic
on those goes through `world.on_rank_zero`, so that the number of ranks cannot change it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.settings import Settings
from msda_dist.stages.data import Data

CHANGES = "network", "classifier", "whole model", "confidence", "nothing"
"""Stages run in this order, since a change of each outdates what was fitted for the next."""


class Stage:
    name: ClassVar[str]
    section: ClassVar[str]
    """Its options are the config keys `stages.SECTION.*`. By default the section is the name."""
    Options: ClassVar[type[Settings]] = Settings
    changes: ClassVar[str] = "nothing"
    """One of `CHANGES`. To change the classifier, a stage needs sources and a linear one."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and not hasattr(cls, "section"):
            cls.section = cls.name

    def __init__(self, options: Any) -> None:
        self.options = options

    def check(self, network: Any, classes: Sequence[str]) -> None:
        """Raise an `InputError` for options that cannot work. A run asks before it trains."""

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        raise NotImplementedError


def fit_all(stages: Iterable[Stage], model: ModelState, data: Data, world: World) -> ModelState:
    for stage in stages:
        model = stage.fit(model, data, world)
    return model
