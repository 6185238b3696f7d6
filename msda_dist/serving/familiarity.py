"""The familiarity of `refitting.familiarity`, as a part of a network that ONNX can hold."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.data.look import are_blank
from msda_dist.features.covariance import whitened
from msda_dist.monitoring.statistics import Statistics

_NARROWEST = 1e-4


class Familiarity(nn.Module):
    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        arrays = statistics.prototypes._asdict() | statistics.scale._asdict()
        arrays["centre"] = arrays["centre"] / statistics.classes.scale
        arrays["widths"] = np.diff(arrays["knots"]).clip(_NARROWEST)
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, images: Tensor, features: Tensor) -> dict[str, Tensor]:
        own = dict(self.named_buffers())
        directions = F.normalize(whitened(features - own["centre"], own["axes"], own["gains"]))
        cosines = directions @ own["classes"].T
        passed = (cosines.amax(1, keepdim=True) - own["knots"][:-1]) / own["widths"]
        is_noise = (directions @ own["noise"].T).amax(1, keepdim=True) > own["noise_limit"]
        # These stay columns, with a mask at a time: OpenCV 4.10 misreads vectors, and has no `Or`.
        familiarity = passed.clamp(0, 1).mean(1, keepdim=True).masked_fill(is_noise, 0)
        familiarity = familiarity.masked_fill(are_blank(images, keepdim=True), 0)
        return {
            "familiarity": familiarity.reshape(-1),
            "directions": directions,
            "nearest": cosines.argmax(1),
        }
