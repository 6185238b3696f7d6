"""The `model` section of the config."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from msda_dist.settings import Settings, Switch, Weights


class ModelSettings(Settings):
    backbone: str = Field(default="microsoft/resnet-18", min_length=1)
    """A timm, torchvision or Hugging Face name, `digits_cnn` or `small_cnn`."""
    pretrained: Weights | None = None
    """`true`, `false` or a weights file. Default: `true`, but `false` for our own two networks."""
    norm: Literal["local", "sync", "ghost", "frozen"] = "local"
    """BatchNorm statistics: `local` to each rank, `sync` over the global batch, `ghost` over
    `model.ghost_groups` fixed groups of it, or `frozen`."""
    ghost_groups: PositiveInt = 8
    """Under `model.norm=ghost`, the number of groups. Every rank count that divides it gives the
    same result."""
    trainable_blocks: NonNegativeInt | None = None
    """Train only this many of the backbone's last blocks; a ResNet-18 has 9. Default: all."""
    frozen: Switch = None
    """`true`: compute the backbone's features once, and train a small adapter on them."""
