"""Whether mirrored or turned images still look like images of their class."""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.preprocessing import normalize
from torch import Tensor

from msda_dist.features.grouping import rows_by

_MIN_IMAGES, _CELLS = 6, 4
_IN_ANY_CLASS, _ON_AVERAGE = 0.9, 0.7
"""Images have an orientation if these shares can be told from their copies. Chance is a half."""


def has_orientation(images: Tensor, changed: Tensor, labels: np.ndarray) -> bool:
    """Whether images [n, 3, height, width] can be told from their mirrored or turned copies.

    If they cannot, the change cannot alter a class. With too few images to tell, they can.
    """
    differences = normalize(_edges(images) - _edges(changed))
    shares = [_told_apart(differences[r]) for r in rows_by(labels) if len(r) >= _MIN_IMAGES]
    return not shares or max(shares) >= _IN_ANY_CLASS or float(np.mean(shares)) >= _ON_AVERAGE


def _edges(images: Tensor) -> np.ndarray:
    """The strength and direction of the edges in each cell of a grid: its structure tensor."""
    down, across = images.diff(dim=2), images.diff(dim=3)
    down, across = down[..., 1:] + down[..., :-1], across[:, :, 1:] + across[:, :, :-1]
    products = torch.stack([across * across, down * down, across * down], 1).sum(2)
    cells = F.adaptive_avg_pool2d(products, _CELLS).flatten(1)
    return (cells.sign() * cells.abs().sqrt()).double().numpy()


def _told_apart(differences: np.ndarray) -> float:
    """The share of rows whose sign a ridge regression on the other rows gets right."""
    inverse = np.linalg.inv(differences @ differences.T + np.eye(len(differences)))
    left_out = 1 - inverse.sum(1) / inverse.diagonal()
    return float((left_out > 1e-9).mean())
