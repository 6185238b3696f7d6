"""A network from images to features, whichever library it comes from."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.errors import InputError
from msda_dist.models.digits import KeyedNet
from msda_dist.models.micro_batches import Pass, in_micro_batches
from msda_dist.models.norm import FrozenNorm, replace_batch_norms
from msda_dist.models.vision_language import Tower

_ADAPTER_WIDTH = 256


class Backbone(nn.Module):
    """Mixed precision starts and ends here, so heads and losses are always in full precision."""

    is_frozen = False
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        net: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        height_width: tuple[int, int],
        width: int,
        tower: Tower | None = None,
    ) -> None:
        """`width` is the number of features."""
        super().__init__()
        self.net, self.height_width, self.width = net, height_width, width
        self.tower = tower
        """The description of `net`, if that is the image tower of a vision-language model."""
        self.normalisation = {"mean": list(mean), "std": list(std)}
        for name, values in self.normalisation.items():
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.origin: dict[str, str] = {}
        """Where its starting weights came from."""
        self.low_precision: torch.dtype | None = None
        self.micro_batches = 1
        self.compiled_pass: Pass | None = None
        """`one_pass` compiled, in runs that compile the backbone alone."""

    def inputs_from(self, images: Tensor) -> Tensor:
        """What `forward` takes, from [rows, 3, height, width] between 0 and 1."""
        return images

    def forward(self, images: Tensor, keys: Tensor | None = None) -> Tensor:
        """Features [rows, `width`]."""
        return self.in_micro_batches(self.micro_batch, images, keys)

    def in_micro_batches(self, run: Pass, images: Tensor, keys: Tensor | None) -> Tensor:
        """Call `run`, which calls `micro_batch`, in as many pieces as training asks for."""
        if self.training and self.micro_batches > 1:
            return in_micro_batches(run, self.net, self.micro_batches, images, keys)
        return run(images, keys)

    def micro_batch(self, images: Tensor, keys: Tensor | None) -> Tensor:
        if self.training and self.compiled_pass:
            return self.compiled_pass(images, keys)
        return self.one_pass(images, keys)

    def one_pass(self, images: Tensor, keys: Tensor | None) -> Tensor:
        inputs, low = (images - self.mean) / self.std, self.low_precision
        with torch.autocast(images.device.type, low) if low else nullcontext():
            is_keyed = isinstance(self.net, KeyedNet)
            features = self.net(inputs, keys) if is_keyed else self.net(inputs)
        return features.to(images.dtype)

    @torch.no_grad()
    def unpool(self) -> tuple[int, ...]:
        """Give out the last feature map. Returns the shape to which a row of output unflattens.

        A network that does not end in an average pool has its features as a map of 1×1.
        """
        layers = [(n, m) for n, m in self.net.named_modules() if not list(m.children())]
        for name, layer in reversed(layers):
            if list(layer.parameters()):
                break
            if isinstance(layer, nn.AdaptiveAvgPool2d):
                seen: list[Tensor] = []
                with layer.register_forward_pre_hook(lambda _, given, to=seen: to.extend(given)):
                    self.eval()(torch.zeros(1, 3, *self.height_width))
                self.train().net.set_submodule(name, nn.Identity())
                return tuple(seen[0].shape[1:])
        return self.width, 1, 1


class FrozenBackbone(Backbone):
    """A backbone whose input is the cached features of `net`. Only its adapter learns."""

    is_frozen = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.adapter = Adapter(self.width, is_scaled=self.tower is not None)
        replace_batch_norms(self.net.requires_grad_(False), FrozenNorm)

    def inputs_from(self, images: Tensor) -> Tensor:
        return self.one_pass(images, None)

    def forward(self, images: Tensor, keys: Tensor | None = None) -> Tensor:
        return self.adapter(images)

    def unpool(self) -> tuple[int, ...]:
        return self.width, 1, 1


class Adapter(nn.Sequential):
    """A residual block that starts as the identity, on features scaled to a variance of 1."""

    def __init__(self, width: int, is_scaled: bool = False) -> None:
        last = nn.Linear(_ADAPTER_WIDTH, width, bias=False)
        super().__init__(nn.Linear(width, _ADAPTER_WIDTH), nn.GELU(), last)
        self.is_scaled = is_scaled
        self.make_identity()

    def make_identity(self) -> None:
        for weight in self[-1].parameters():
            nn.init.zeros_(weight)

    def scaled(self, features: Tensor) -> Tensor:
        return features if self.is_scaled else F.layer_norm(features, features.shape[1:])

    def forward(self, features: Tensor) -> Tensor:
        features = self.scaled(features)
        return features + super().forward(features)


def backbones(module: nn.Module) -> dict[str, Backbone]:
    return {name: each for name, each in module.named_modules() if isinstance(each, Backbone)}


def main_backbone(model: Any) -> Backbone:
    """`model.backbone`, or the backbone inside whatever a user's method has wrapped round it."""
    for backbone in backbones(model.backbone).values():
        return backbone
    raise InputError(
        f"{type(model).__name__} has replaced self.backbone. Wrap the one that it was given, or "
        "choose another with model.backbone."
    )
