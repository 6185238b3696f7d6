"""LoRA (Hu et al., 2022) on a transformer's linear layers, through peft."""

import re
from contextlib import ExitStack
from importlib.util import find_spec

import torch
from torch import nn

from msda_dist.errors import InputError
from msda_dist.models.backbone import Backbone

_LAYERS = re.compile(r".*\.(attn\.(qkv|[qkv]_proj|proj)|mlp\.fc\d)")


def add_lora(backbone: Backbone, rank: int) -> None:
    """Only the new low-rank factors learn. The factors' product starts at zero, and is unscaled."""
    if not find_spec("peft"):
        raise InputError("model.lora needs peft, which comes with the `lora` extra.")
    layers = _called_layers(backbone)
    if not any(".attn." in name for name in layers):
        raise InputError(
            f"model.lora needs a transformer, and {backbone.origin['name']} is none that it knows. "
            "Choose one of timm's, or fine-tune a part with model.trainable_blocks."
        )
    from peft import LoraConfig, inject_adapter_in_model

    inject_adapter_in_model(
        LoraConfig(r=rank, lora_alpha=rank, target_modules=layers), backbone.net
    )


def merge_lora(net: nn.Module) -> None:
    """Leave the plain network, whose weights now hold what the factors have learnt."""
    from peft.tuners.lora import LoraLayer

    for name, layer in list(net.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            net.set_submodule(name, layer.get_base_layer())


@torch.no_grad()
def _called_layers(backbone: Backbone) -> list[str]:
    """The linear layers that a forward pass calls.

    Some networks read a layer's weight without calling it, and factors there would never learn.
    """
    called: dict[str, None] = {}
    with ExitStack() as hooks:
        for name, layer in backbone.net.named_modules():
            if isinstance(layer, nn.Linear) and _LAYERS.fullmatch(name):
                hook = layer.register_forward_pre_hook(lambda *_, n=name: called.setdefault(n))
                hooks.enter_context(hook)
        backbone.eval()(torch.zeros(1, 3, *backbone.height_width))
    backbone.train()
    return list(called)
