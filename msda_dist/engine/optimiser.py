"""The optimiser, its parameter groups, and the learning rate at each step."""

import math

import torch
from torch import nn

from msda_dist.engine.settings import OptimSettings
from msda_dist.methods.base import Method
from msda_dist.models.backbone import main_backbone
from msda_dist.models.blocks import blocks_above

Groups = dict[str, dict[str, nn.Parameter]]
"""The trained parameters by group, then by name."""


def parameter_groups(method: Method) -> Groups:
    groups: Groups = {}
    for name, parameter in method.named_parameters():
        if parameter.requires_grad:
            groups.setdefault(method.group_of(name.partition(".")[0]), {})[name] = parameter
    return groups


def build_optimiser(
    method: Method, settings: OptimSettings, fused: bool = True
) -> torch.optim.Optimizer:
    """Each of its groups has a `scale`: its multiple of the schedule's rate."""
    rates = settings.rates.model_dump()
    depths = blocks_above(main_backbone(method).net)
    by_scale: dict[tuple[str, float], list[nn.Parameter]] = {}
    for name, group in parameter_groups(method).items():
        for parameter in group.values():
            decayed = (settings.layer_decay or 1) ** depths.get(parameter, 0)
            scale = rates.get(name, 1) * decayed
            by_scale.setdefault((name, scale), []).append(parameter)
    listed = [{"params": each, "name": n, "scale": scale} for (n, scale), each in by_scale.items()]
    rate, decay, momentum = settings.lr, settings.weight_decay, settings.momentum
    if settings.name == "adamw":
        return torch.optim.AdamW(
            listed, rate, (momentum, 0.999), weight_decay=decay, fused=fused or None
        )
    nesterov = settings.nesterov and momentum > 0
    return torch.optim.SGD(
        listed, rate, momentum, weight_decay=decay, nesterov=nesterov, fused=fused or None
    )


def moments(settings: OptimSettings) -> tuple[str, ...]:
    """The tensors that the optimiser keeps for each parameter, in the parameter's shape."""
    if settings.name == "adamw":
        return "exp_avg", "exp_avg_sq"
    return ("momentum_buffer",) if settings.momentum else ()


def start_state(
    optimiser: torch.optim.Optimizer, parameter: torch.Tensor, settings: OptimSettings
) -> None:
    """Create the state that a first step would, so that there is always one to save and load."""
    state = optimiser.state[parameter]
    state.update({name: torch.zeros_like(parameter) for name in moments(settings)})
    if settings.name == "adamw":
        state["step"] = torch.zeros((), device=parameter.device)


def learning_rate(settings: OptimSettings, step: int, steps: int) -> float:
    """The rate of the update that follows `step` finished ones."""
    warmup = round(settings.warmup * steps)
    if step < warmup:
        return settings.lr * (step + 1) / warmup
    if settings.schedule == "constant":
        return settings.lr
    if settings.schedule == "inverse":
        return settings.lr * (1 + 10 * (step - warmup) / (steps - warmup)) ** -0.75
    return settings.lr * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
