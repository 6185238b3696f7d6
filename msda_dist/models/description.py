"""All that is needed to use a trained model beside its weights: the content of `model.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msda_dist.data.images import Fit
from msda_dist.data.pixel_rule import PixelRule
from msda_dist.models.network import Architecture

Values = dict[str, Any]


@dataclass(frozen=True)
class Description:
    classes: tuple[str, ...]
    architecture: Architecture
    parts: tuple[str, ...]
    """The children whose weights are stored."""
    features: int
    normalisation: dict[str, list[float]]
    stored_size: int
    fit: Fit
    method: Values
    """The options of the method that trained it."""
    rebuilt_by: Values | None
    """The method's class, package and domains, unless the head is a linear one."""
    needs_method: bool
    """Whether a user's method made the model its own, so that only that code can rebuild it."""
    pixels: PixelRule | None = None

    def to_json(self) -> Values:
        architecture, (height, width) = self.architecture, self.architecture.height_width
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
                **({"pixels": self.pixels.model_dump()} if self.pixels else {}),
            },
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Description":
        model, steps = stored["architecture"], stored["preprocessing"]
        head = model["head"] if "head" in model else _unnamed_head(model)
        architecture = Architecture(
            backbone=model["backbone"],
            adapter=model.get("adapter", False),
            tower=model.get("tower"),
            classes=len(stored["classes"]),
            height_width=(steps["height"], steps["width"]),
            head=head or {"name": "linear"},  # type: ignore[arg-type]
        )
        return cls(
            tuple(stored["classes"]),
            architecture,
            tuple(model["parts"]),
            model["features"],
            model["normalisation"],
            steps["stored_size"],
            steps["fit"],
            model["method"],
            model.get("rebuilt_by"),
            needs_method=head is None,
            pixels=PixelRule(**steps["pixels"]) if "pixels" in steps else None,
        )


def _unnamed_head(model: Mapping[str, Any]) -> Values | None:
    """The first release named no head. Any but these two is rebuilt by the method's class."""
    if "rebuilt_by" in model:
        return None
    if "projection" in model["parts"]:
        return {"name": "projection", "width": model["method"]["projection_size"]}
    return {"name": "linear"}
