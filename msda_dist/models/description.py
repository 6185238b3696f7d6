"""All that is needed to use a trained model beside its weights: the content of `model.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msda_dist.data.images import Fit
from msda_dist.data.pixel_rule import PixelRule
from msda_dist.models.network import Architecture
from msda_dist.settings import Values
from msda_dist.storage.upgrades.models import head_of
from msda_dist.storage.upgrades.pixel_rules import upgrade_pixel_rule


@dataclass(frozen=True)
class Description:
    classes: tuple[str, ...]
    architecture: Architecture
    parts: tuple[str, ...]
    """The names of the submodules whose weights are stored."""
    features: int
    normalisation: dict[str, list[float]]
    stored_size: int
    fit: Fit
    method: Values
    """The options of the method that trained the model."""
    rebuilt_by: Values | None
    """The method's class, package and domains, unless the head is a linear one."""
    needs_method: bool
    """Whether a user's method changed the network, so that only its code can rebuild it."""
    pixels: PixelRule

    def to_json(self) -> Values:
        architecture, pixels = self.architecture, self.pixels.to_json()
        height, width = architecture.height_width
        return {
            "classes": self.classes,
            "architecture": {
                "backbone": architecture.backbone,
                "features": self.features,
                "parts": self.parts,
                "method": self.method,
                "normalisation": self.normalisation,
                "head": None if self.needs_method else architecture.head.model_dump(),
                **({"adapter": True} if architecture.adapter else {}),
                **({"tower": architecture.tower.model_dump()} if architecture.tower else {}),
                **({"rebuilt_by": self.rebuilt_by} if self.rebuilt_by else {}),
            },
            "preprocessing": {
                "stored_size": self.stored_size,
                "height": height,
                "width": width,
                "fit": self.fit,
                "interpolation": "bilinear",
                "layout": "NCHW",
                "channels": "RGB",
                "range": [0, 1],
                **({"pixels": pixels} if pixels else {}),
            },
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Description":
        model, preprocessing = stored["architecture"], stored["preprocessing"]
        head = head_of(model)
        architecture = Architecture(
            backbone=model["backbone"],
            adapter=model.get("adapter", False),
            tower=model.get("tower"),
            classes=len(stored["classes"]),
            height_width=(preprocessing["height"], preprocessing["width"]),
            head=head or {"name": "linear"},  # type: ignore[arg-type]
        )
        return cls(
            tuple(stored["classes"]),
            architecture,
            tuple(model["parts"]),
            model["features"],
            model["normalisation"],
            preprocessing["stored_size"],
            preprocessing["fit"],
            model["method"],
            model.get("rebuilt_by"),
            needs_method=head is None,
            pixels=PixelRule(**upgrade_pixel_rule(preprocessing.get("pixels"))),
        )
