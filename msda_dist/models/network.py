"""What a model is made of, and the one builder for training it and for loading it."""

from typing import Protocol

from pydantic import PositiveInt
from torch import Tensor, nn

from msda_dist.models.backbone import main_backbone
from msda_dist.models.building import build_backbone
from msda_dist.models.heads import Head, LinearHead, Parts
from msda_dist.models.vision_language import Tower
from msda_dist.settings import Settings


class Architecture(Settings):
    backbone: str
    adapter: bool = False
    """Whether the backbone is frozen, and is followed by an adapter that learns."""
    head: Head = LinearHead()
    classes: PositiveInt
    height_width: tuple[PositiveInt, PositiveInt]
    tower: Tower | None = None
    """It is known once a vision-language backbone has been built."""


class NetworkLike(Protocol):
    """A `Network`, or a method with its own way of predicting."""

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]: ...


def build_parts(
    architecture: Architecture,
    pretrained: bool | str | None = False,
    trainable_blocks: int | None = None,
) -> Parts:
    """A model's children by name. `pretrained` may be a weights file, such as an export's."""
    name, height_width = architecture.backbone, architecture.height_width
    backbone = build_backbone(
        name,
        pretrained,
        height_width,
        trainable_blocks,
        architecture.adapter,
        tower=architecture.tower,
    )
    linear = nn.Linear(backbone.width, architecture.classes)
    head = architecture.head.build(backbone, architecture.classes)
    return {"backbone": backbone, "classifier": linear, **head}


class Network(nn.Module):
    """A model without anything that only trains. It starts with random weights."""

    backbone: nn.Module

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._head = architecture.head
        for name, part in build_parts(architecture).items():
            self.add_module(name, part)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and features [rows, width], from the backbone's kind of input."""
        features = self.backbone(images)
        return self._head.classify(self, features), self._head.embed(self, features)


def predict_images(model: NetworkLike, images: Tensor) -> tuple[Tensor, Tensor]:
    """Predict for images [rows, 3, height, width] in [0, 1], even if training took features."""
    return model.predict(main_backbone(model).inputs_from(images))
