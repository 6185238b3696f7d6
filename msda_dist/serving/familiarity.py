"""The familiarity score of `features.familiarity`, as a module that ONNX can hold."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.data.appearance import are_blank
from msda_dist.features.covariance import whitened
from msda_dist.monitoring.statistics import Statistics

_MIN_KNOT_GAP = 1e-4


class Familiarity(nn.Module):
    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        arrays = statistics.prototypes._asdict() | statistics.scale._asdict()
        arrays["centre"] = arrays["centre"] / statistics.classes.scale
        arrays["widths"] = np.diff(arrays["knots"]).clip(_MIN_KNOT_GAP)
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, images: Tensor, features: Tensor) -> dict[str, Tensor]:
        stored = dict(self.named_buffers())
        centred = features - stored["centre"]
        directions = F.normalize(whitened(centred, stored["axes"], stored["gains"]))
        cosines = directions @ stored["classes"].T
        # The mean of these ramps interpolates the percentile between the knots.
        ramps = (cosines.amax(1, keepdim=True) - stored["knots"][:-1]) / stored["widths"]
        is_noise = (directions @ stored["noise"].T).amax(1, keepdim=True) > stored["noise_limit"]
        # OpenCV 4.10 misreads vectors and has no `Or`: keep columns, and apply one mask at a time.
        familiarity = ramps.clamp(0, 1).mean(1, keepdim=True).masked_fill(is_noise, 0)
        familiarity = familiarity.masked_fill(are_blank(images, keepdim=True), 0)
        return {
            "familiarity": familiarity.reshape(-1),
            "directions": directions,
            "nearest": cosines.argmax(1),
        }
