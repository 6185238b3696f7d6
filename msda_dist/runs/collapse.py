"""Signs, needing no labels, that training has collapsed."""

import torch
from torch import Tensor

_LEAST_IMAGES = 16
_LEAST_SPREAD = 0.02
_LEAST_CLASS_SHARE = 0.25


def collapse_warnings(features: Tensor, predictions: Tensor, classes: int) -> dict[str, str]:
    """Warnings by name, from the target's features [rows, width] and predicted classes [rows]."""
    if len(features) < _LEAST_IMAGES:
        return {}
    warnings = {}
    features = features.float()
    if (features - features.mean(0)).norm() <= _LEAST_SPREAD * features.norm():
        warnings["features"] = (
            "The target's features have collapsed to nearly one point. Lower optim.lr, or the "
            "weight of the adaptation loss."
        )
    shares = predictions.bincount() / len(predictions)
    in_use = float(torch.special.entr(shares).sum().exp())
    if in_use < max(1.2, _LEAST_CLASS_SHARE * min(classes, len(predictions) / 2)):
        warnings["predictions"] = (
            f"Predictions on the target have collapsed to about {in_use:.1f} of {classes} classes. "
            "Unless it really has so few, lower optim.lr or the weight of the adaptation loss."
        )
    return warnings
