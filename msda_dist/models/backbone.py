"""A network from images to features, whichever library it comes from."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.models.digits import KeyedNet
from msda_dist.models.micro_batches import Pass, in_micro_batches

_ADAPTER_WIDTH = 256


class Backbone(nn.Module):
    """Mixed precision starts and ends here, so heads and losses are always in full precision."""

    mean: Tensor
    std: Tensor

    def __init__(self, net: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.net = net
        self.normalisation = {"mean": list(mean), "std": list(std)}
        for name, values in self.normalisation.items():
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.width = 0
        """The number of features."""
        self.origin: dict[str, str] = {}
        """Where its starting weights came from."""
        self.low_precision: torch.dtype | None = None
        self.ghost_groups: int | None = None
        """How many ghost groups this rank's rows of a pass are, under `model.norm=ghost`."""
        self.micro_batches = 1
        self.compiled_pass: Pass | None = None
        """`one_pass`, where the engine compiles that alone."""
        self.is_frozen = False
        self.adapter: nn.Module = nn.Identity()

    def forward(self, images: Tensor, keys: Tensor | None = None) -> Tensor:
        """From [rows, 3, height, width] between 0 and 1, or from `fixed`, to [rows, `width`]."""
        return self.adapter(images if images.dim() == 2 else self.fixed(images, keys))

    def fixed(self, images: Tensor, keys: Tensor | None = None) -> Tensor:
        """All but the adapter: what is cached of a frozen backbone."""
        return self.in_micro_batches(self.micro_batch, images, keys)

    def in_micro_batches(self, run: Pass, images: Tensor, keys: Tensor | None) -> Tensor:
        """`run(images, keys)`, which calls `micro_batch`, in as many pieces as training asks."""
        if self.training and self.micro_batches > 1:
            return in_micro_batches(run, self.net, self.micro_batches, images, keys)
        return run(images, keys)

    def micro_batch(self, images: Tensor, keys: Tensor | None) -> Tensor:
        if self.training and self.compiled_pass:
            return self.compiled_pass(images, keys)
        return self.one_pass(images, keys)

    def one_pass(self, images: Tensor, keys: Tensor | None) -> Tensor:
        inputs = (images - self.mean) / self.std
        low = self.low_precision
        with torch.autocast(images.device.type, low) if low else nullcontext():
            features = (
                self.net(inputs, keys) if isinstance(self.net, KeyedNet) else self.net(inputs)
            )
        return features.to(images.dtype)

    def freeze(self) -> None:
        """A run then trains on cached features, and only the adapter here can learn."""
        self.is_frozen, self.adapter = True, Adapter(self.width)
        self.net.requires_grad_(False)

    @torch.no_grad()
    def unpool(self, height_width: tuple[int, int]) -> tuple[int, ...]:
        """Give out the last feature map. Returns the shape to which a row of output unflattens.

        A network that does not end in an average pool has its features as a map of 1×1.
        """
        layers = [(n, m) for n, m in self.net.named_modules() if not list(m.children())]
        for name, layer in () if self.is_frozen else reversed(layers):
            if list(layer.parameters()):
                break
            if isinstance(layer, nn.AdaptiveAvgPool2d):
                seen: list[Tensor] = []
                with layer.register_forward_pre_hook(lambda _, given, to=seen: to.extend(given)):
                    self.eval()(torch.zeros(1, 3, *height_width))
                self.train().net.set_submodule(name, nn.Identity())
                return tuple(seen[0].shape[1:])
        return self.width, 1, 1


class Adapter(nn.Sequential):
    """A residual block that starts as the identity, on features scaled to a variance of 1."""

    def __init__(self, width: int) -> None:
        last = nn.Linear(_ADAPTER_WIDTH, width, bias=False)
        super().__init__(nn.Linear(width, _ADAPTER_WIDTH), nn.GELU(), last)
        nn.init.zeros_(last.weight)

    def forward(self, features: Tensor) -> Tensor:
        features = F.layer_norm(features, features.shape[1:])
        return features + super().forward(features)


def backbones(module: nn.Module) -> dict[str, Backbone]:
    return {name: each for name, each in module.named_modules() if isinstance(each, Backbone)}
