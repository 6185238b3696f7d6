"""A trained network, rebuilt from `model.json` and `model.safetensors` without its method."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from msda_dist.errors import InputError, first_line
from msda_dist.models.building import build_backbone
from msda_dist.models.heads import Projection


class Network(nn.Module):
    def __init__(self, description: Mapping[str, Any], weights: Path) -> None:
        super().__init__()
        architecture, steps = description["architecture"], description["preprocessing"]
        try:
            tensors = load_file(weights)
            size = steps["height"], steps["width"]
            self.backbone = build_backbone(architecture["backbone"], False, size)
            for name, values in architecture["normalisation"].items():
                self.backbone.get_buffer(name).copy_(torch.tensor(values).view(3, 1, 1))
            width = tensors["classifier.weight"].shape[1]
            self.projection: nn.Module = nn.Identity()
            if "projection" in architecture["parts"]:
                self.projection = Projection(self.backbone.width, width)
            self.classifier = nn.Linear(width, len(description["classes"]))
            self.load_state_dict(tensors)
        except (SafetensorError, FileNotFoundError, RuntimeError) as error:
            raise InputError(
                f"{weights} is damaged, or is not this model's ({first_line(error)}). "
                "Copy it again."
            ) from None
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and features, from [rows, 3, height, width] between 0 and 1."""
        features = self.backbone(images)
        return self.classifier(self.projection(features)), features
