"""A trained network, rebuilt from `model.json` and `model.safetensors`."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from msda_dist.config import plugins
from msda_dist.errors import InputError, first_line
from msda_dist.methods import registry
from msda_dist.methods.base import Method, Task
from msda_dist.models.backbone import Backbone
from msda_dist.models.building import build_backbone
from msda_dist.models.heads import Projection
from msda_dist.models.settings import ModelSettings
from msda_dist.runs import method_source
from msda_dist.runs.folder import WEIGHTS, RunFolder


class Network(nn.Module):
    def __init__(self, description: Mapping[str, Any], folder: RunFolder) -> None:
        super().__init__()
        architecture, steps = description["architecture"], description["preprocessing"]
        size, classes = (steps["height"], steps["width"]), len(description["classes"])
        self.parts: _Linear | Method
        try:
            tensors = load_file(folder / WEIGHTS)
            if "rebuilt_by" in architecture:
                self.parts = _method(architecture, folder, size, classes)
            else:
                self.parts = _Linear(architecture, size, *tensors["classifier.weight"].shape)
            for name, values in architecture["normalisation"].items():
                self.backbone.get_buffer(name).copy_(torch.tensor(values).view(3, 1, 1))
            self.parts.load_state_dict(tensors)
            if self.eval()(torch.zeros(1, 3, *size))[0].shape[1] != classes:
                raise RuntimeError("it has another number of classes")
        except (SafetensorError, FileNotFoundError, RuntimeError, ValidationError) as error:
            raise InputError(
                f"{folder / WEIGHTS} is damaged, or is not this model's ({first_line(error)}). "
                "Copy it again."
            ) from None
        self.requires_grad_(False)

    @property
    def backbone(self) -> Backbone:
        return self.parts.backbone

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and features, from [rows, 3, height, width] between 0 and 1."""
        return self.parts.predict(images)


class _Linear(nn.Module):
    """The usual model, which needs no code of its method's."""

    def __init__(
        self, architecture: Mapping[str, Any], size: tuple[int, int], classes: int, width: int
    ) -> None:
        super().__init__()
        self.backbone = build_backbone(architecture["backbone"], False, size)
        if architecture.get("adapter"):
            self.backbone.freeze()
        self.projection: nn.Module = nn.Identity()
        if "projection" in architecture["parts"]:
            self.projection = Projection(self.backbone.width, width)
        self.classifier = nn.Linear(width, classes)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(images)
        return self.classifier(self.projection(features)), features


def _method(
    architecture: Mapping[str, Any], folder: RunFolder, size: tuple[int, int], classes: int
) -> Method:
    """Without the parts that only train."""
    options, facts = architecture["method"], architecture["rebuilt_by"]
    method_class = registry().get(options["name"]) or _users_own(
        folder, facts["class"], facts["package"]
    )
    frozen = architecture.get("adapter")
    model = ModelSettings(backbone=architecture["backbone"], pretrained=False, frozen=frozen)
    method = method_class(
        method_class.Options(**options), Task(classes, tuple(facts["domains"]), size, model)
    )
    for name in dict(method.named_children()).keys() - set(architecture["parts"]):
        delattr(method, name)
    return method


def _users_own(folder: RunFolder, class_name: str, package: str) -> type[Method]:
    if not (path := folder / method_source.SOURCE).exists():
        raise InputError(
            f"This model needs its method's code, {path}. Copy the whole folder; or if a later "
            "release made it, upgrade msda_dist."
        )
    if not method_source.is_trusted(source := path.read_bytes()):
        raise InputError(
            f"This model predicts with the Python code in {path}, which has not trained on this "
            f"machine. Read it, and if you trust it set {method_source.TRUST}=1."
        )
    return plugins.load(source, str(path), class_name, package)
