"""Showing a method the whole target at the points of a run that it names."""

import torch
from torch import Tensor

from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.inference import Inference, Stored, concatenated, predicting
from msda_dist.engine.strategy import Strategy
from msda_dist.methods.base import Method
from msda_dist.runs.snapshots import Arrays


def is_due(method: Method, step: int, steps: int) -> bool:
    """Before the first update whose progress has reached one of the method's points."""
    return any((step - 1) / steps < point <= step / steps for point in method.surveys)


def survey(strategy: Strategy, target: Subset, inference: Inference) -> None:
    whole = strategy.whole_method()

    def look(stored: Stored, images: Tensor) -> Arrays:
        found = {"ids": stored.ids, **whole.survey(images)}
        return {name: values.cpu().numpy() for name, values in found.items()}

    with predicting(whole, inference.world, full_precision=False):
        rows = concatenated(inference.over(target, look))
        found = {
            name: torch.from_numpy(each).to(inference.world.device) for name, each in rows.items()
        }
        strategy.objective.method.remember(found.pop("ids"), found)
