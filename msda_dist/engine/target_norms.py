"""Giving BatchNorm the target's statistics once training is over (AdaBN, Li et al. 2016)."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from msda_dist.data.loading.splits import Splits
from msda_dist.engine.inference import Inference, predicting
from msda_dist.engine.world import World
from msda_dist.models.norm import learning_norms

_IMAGES, _BATCH = 2048, 64


def use_target_statistics(network: Any, splits: Splits, inference: Inference) -> None:
    """Every rank calls this. The running statistics become the mean of those of target batches.

    Rank 0 takes fixed batches alone, so the number of ranks changes nothing. The others get its
    statistics when they next predict.
    """
    world, sample = inference.world, splits.sample_of(splits.target, _IMAGES)
    batch = min(_BATCH, len(sample))
    alone = replace(inference.without_labels(), world=World(0, 1, world.device), batch=batch)
    seen: dict[nn.Module, list[Tensor]] = {}

    def normalise_by_the_batch(norm: Any, arguments: tuple[Tensor, ...]) -> None:
        axes = [0, *range(2, arguments[0].dim())]
        variance, mean = torch.var_mean(arguments[0], axes, correction=0)
        _set_statistics(norm, statistics := torch.stack([mean, variance]))
        seen.setdefault(norm, []).append(statistics)

    def estimate() -> None:
        with predicting(network, None, full_precision=True), ExitStack() as hooks:
            for norm in learning_norms(network):
                hooks.enter_context(norm.register_forward_pre_hook(normalise_by_the_batch))
            whole_batches = sample.between(0, len(sample) // batch * batch)
            alone.over(whole_batches, lambda inputs: {"logits": network.predict(inputs)[0][:, :0]})
        for norm, batches in seen.items():
            _set_statistics(norm, torch.stack(batches).mean(0))

    world.on_rank_zero(estimate, is_slow=True)


def _set_statistics(norm: Any, statistics: Tensor) -> None:
    norm.running_mean.copy_(statistics[0])
    norm.running_var.copy_(statistics[1])
