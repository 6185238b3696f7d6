"""Giving BatchNorm the target's statistics once training is over (AdaBN, Li et al. 2016)."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from msda_dist.engine.inference import predicting, share_buffers
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.models.norm import learning_norms
from msda_dist.settings import Settings
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data


class TargetNormsOptions(Settings):
    images: PositiveInt = 2048
    """The statistics are measured on about this many target images at most."""
    batch: PositiveInt = 64
    """The statistics are the mean over batches of this size."""


class TargetNorms(Stage):
    """Rank 0 measures alone, on fixed batches, so that the number of ranks changes nothing."""

    name = "target_norms"
    Options = TargetNormsOptions
    options: TargetNormsOptions
    changes = "network"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        network, sample = model.network, data.splits.sample_of(data.target, self.options.images)
        batch = min(self.options.batch, len(sample))
        inference = model.cache.inference.without_labels()
        alone = replace(inference, world=World.alone(world.device), batch=batch)
        seen: dict[nn.Module, list[Tensor]] = {}

        def normalise_by_the_batch(norm: Any, arguments: tuple[Tensor, ...]) -> None:
            axes = [0, *range(2, arguments[0].dim())]
            variance, mean = torch.var_mean(arguments[0], axes, correction=0)
            statistics = torch.stack([mean, variance])
            _set_statistics(norm, statistics)
            seen.setdefault(norm, []).append(statistics)

        def measure() -> None:
            with predicting(network, None, full_precision=True), ExitStack() as hooks:
                for norm in learning_norms(network):
                    hooks.enter_context(norm.register_forward_pre_hook(normalise_by_the_batch))
                whole_batches = sample.between(0, len(sample) // batch * batch)
                alone.over(whole_batches, lambda inputs: {"logits": network.predict(inputs)[0]})
            for norm, batches in seen.items():
                _set_statistics(norm, torch.stack(batches).mean(0))

        world.on_rank_zero(measure, is_slow=True)
        share_buffers(network, world)
        return model.with_changed_network()


def _set_statistics(norm: Any, statistics: Tensor) -> None:
    norm.running_mean.copy_(statistics[0])
    norm.running_var.copy_(statistics[1])
