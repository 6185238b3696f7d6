"""What a model is made of, and the one builder for training it and for loading it."""

from typing import Any, Protocol

from pydantic import PositiveInt
from torch import Tensor, nn

from msda_dist.models.backbone import FrozenBackbone, main_backbone
from msda_dist.models.building import build_backbone
from msda_dist.models.heads import Head, LinearHead, Parts, ProjectionHead
from msda_dist.models.vision_language import Tower
from msda_dist.settings import Settings, updated


class Architecture(Settings):
    backbone: str
    adapter: bool = False
    """Whether the backbone is frozen, and is followed by an adapter that learns."""
    head: Head = LinearHead()
    classes: PositiveInt
    height_width: tuple[PositiveInt, PositiveInt]
    tower: Tower | None = None
    """The image tower of a vision-language backbone, once that has been built."""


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
    """A model without anything that only trains. By default it starts with random weights."""

    backbone: nn.Module
    classifier: nn.Module
    source = None
    """Unlike a user's method, it needs no code of its own."""

    def __init__(self, architecture: Architecture, pretrained: bool | None = False) -> None:
        super().__init__()
        self.architecture_, self._head = architecture, architecture.head
        for name, part in build_parts(architecture, pretrained).items():
            self.add_module(name, part)
        self.inference_parts = tuple(self._modules)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and features [rows, width], from the backbone's kind of input."""
        features = self.backbone(images)
        return self._head.classify(self, features), self._head.embed(self, features)


def predict_images(model: NetworkLike, images: Tensor) -> tuple[Tensor, Tensor]:
    """Predict for images [rows, 3, height, width] in [0, 1], even if training took features."""
    return model.predict(main_backbone(model).inputs_from(images))


def inference_state(model: Any) -> dict[str, Tensor]:
    """The weights and buffers of the parts that prediction needs."""
    state = model.state_dict().items()
    return {name: each for name, each in state if name.partition(".")[0] in model.inference_parts}


def has_linear_classifier(model: Any) -> bool:
    return isinstance(model.architecture_.head, LinearHead) and type(model.classifier) is nn.Linear


def has_custom_prediction(model: Any) -> bool:
    """Whether a user's code has put its own `predict` or `classify` in the place of the head's."""
    users_classes = [c for c in type(model).__mro__ if not c.__module__.startswith("msda_dist.")]
    return any(vars(owner).keys() & {"predict", "classify"} for owner in (model, *users_classes))


def ends_in_one_layer(model: Any) -> bool:
    """Whether the logits are the output of the linear layer `classifier`."""
    is_plain = type(model.classifier) is nn.Linear and not has_custom_prediction(model)
    return is_plain and isinstance(model.architecture_.head, LinearHead | ProjectionHead)


def with_linear_classifier(model: Any, weight: Tensor, bias: Tensor) -> Any:
    """Make `model` classify its backbone's features by these. Another kind of head is dropped."""
    if not has_linear_classifier(model) or len(bias) != model.architecture_.classes:
        changes = {"head": LinearHead(), "classes": len(bias)}
        plain = Network(updated(model.architecture_, changes)).eval()
        plain.backbone.load_state_dict(model.backbone.state_dict())
        for name in "mean", "std":
            plain.backbone.get_buffer(name).copy_(model.backbone.get_buffer(name))
        model = plain
    if isinstance(backbone := main_backbone(model), FrozenBackbone):
        backbone.adapter.make_identity()
    model.classifier.load_state_dict({"weight": weight, "bias": bias})
    return model
