"""The heads that a model can have. Each builds its parts, and turns features into logits.

A head is a description and holds no weights. The parts become children of the model, under the
names that they have in `model.safetensors`.
"""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from msda_dist.models.backbone import Backbone
from msda_dist.models.layers import CosineClassifier, Experts, MapNeck, Projection, mixture
from msda_dist.models.prototype_graph import PrototypeGraph
from msda_dist.settings import Settings

Parts = dict[str, nn.Module]

_NECK_WIDTHS = 512, 256


class _Head(Settings):
    def build(self, backbone: Backbone, classes: int) -> Parts:
        """The parts that join, or replace, the linear `classifier` that every model starts with."""
        return {}

    def classify(self, model: Any, features: Tensor) -> Tensor:
        return model.classifier(features)

    def embed(self, model: Any, features: Tensor) -> Tensor:
        """Turn the backbone's output into the features [rows, width] that users are given."""
        return features


class LinearHead(_Head):
    name: Literal["linear"] = "linear"


class ProjectionHead(_Head):
    name: Literal["projection"] = "projection"
    width: PositiveInt

    def build(self, backbone: Backbone, classes: int) -> Parts:
        projection = Projection(backbone.width, self.width)
        return {"projection": projection, "classifier": nn.Linear(self.width, classes)}

    def classify(self, model: Any, features: Tensor) -> Tensor:
        return model.classifier(model.projection(features))


class CosineHead(_Head):
    name: Literal["cosine"] = "cosine"
    temperature: PositiveFloat

    def build(self, backbone: Backbone, classes: int) -> Parts:
        return {"classifier": CosineClassifier(backbone.width, classes, self.temperature)}


class ExpertsHead(_Head):
    name: Literal["experts"] = "experts"
    count: PositiveInt

    def build(self, backbone: Backbone, classes: int) -> Parts:
        return {"classifier": Experts(backbone.width, classes, self.count)}


class NeckHead(_Head):
    """Several experts on one two-layer neck."""

    name: Literal["neck"] = "neck"
    count: PositiveInt

    def build(self, backbone: Backbone, classes: int) -> Parts:
        hidden, width = _NECK_WIDTHS
        neck = nn.Sequential(
            nn.Linear(backbone.width, hidden),
            nn.ELU(),
            nn.Linear(hidden, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ELU(),
        )
        return {"neck": neck, "classifier": Experts(width, classes, self.count)}

    def classify(self, model: Any, features: Tensor) -> Tensor:
        return model.classifier(model.neck(features))


class BranchesHead(_Head):
    """Several branches on the backbone's last feature map, each a neck and a linear classifier."""

    name: Literal["branches"] = "branches"
    count: PositiveInt
    width: PositiveInt

    def build(self, backbone: Backbone, classes: int) -> Parts:
        shape, branches = backbone.unpool(), range(self.count)
        return {
            "necks": nn.ModuleList(MapNeck(shape, self.width) for _ in branches),
            "classifier": nn.ModuleList(nn.Linear(self.width, classes) for _ in branches),
        }

    def classify(self, model: Any, features: Tensor) -> Tensor:
        return mixture(self.branches(model, features)[1])

    def embed(self, model: Any, features: Tensor) -> Tensor:
        return features.reshape(-1, *model.necks[0].shape).mean((2, 3))

    @staticmethod
    def branches(model: Any, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The necks' outputs and the classifiers' logits, each [rows, branches, width]."""
        spaces = [neck(maps) for neck in model.necks]
        logits = [linear(z) for linear, z in zip(model.classifier, spaces, strict=True)]
        return torch.stack(spaces, 1), torch.stack(logits, 1)


class GraphHead(_Head):
    name: Literal["graph"] = "graph"
    domains: PositiveInt
    sigma: PositiveFloat

    def build(self, backbone: Backbone, classes: int) -> Parts:
        return {"classifier": PrototypeGraph(backbone.width, classes, self.domains, self.sigma)}


Head = Annotated[
    LinearHead | ProjectionHead | CosineHead | ExpertsHead | NeckHead | BranchesHead | GraphHead,
    Field(discriminator="name"),
]
