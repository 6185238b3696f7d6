"""Finding images that are unlike the rest of their domain, such as masks and blank frames."""

import numpy as np
from scipy.special import expit, logit
from scipy.stats import median_abs_deviation
from sklearn.neighbors import NearestNeighbors

from msda_dist.randomness import permutation

_REFERENCE_ROWS, _MIN_ROWS, _ROWS_AT_ONCE = 4000, 20, 8192
_NEIGHBOUR_SHARE = 0.05
"""Odd images often come in batches, so an image is compared with more than its nearest few."""
_FAR = 4.5
"""In robust standard deviations from the domain's median."""
_MIN_SPREAD_OF_FLATNESS = 0.5
_BLANK = 2
"""An image is blank if its brightness has a smaller standard deviation, in levels of 255."""


def flatness(images: np.ndarray) -> np.ndarray:
    """For uint8 images [n, height, width, 3], the log-odds that a pixel equals the next.

    A mask has high odds, and those of a blank image are infinite.
    """
    is_same = (images[:, :, 1:] == images[:, :, :-1]).all(3)
    odds = logit(is_same.mean((1, 2)).clip(0.01, 0.99))
    return np.where(images.mean(3, np.float32).std((1, 2)) < _BLANK, np.inf, odds)


def outlier_scores(directions: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """For each image of one domain, a score from 0 to 1, which is over a half if it is odd."""
    far, is_blank = np.zeros(len(flat)), np.isinf(flat)
    if (~is_blank).sum() >= _MIN_ROWS:
        by_pixels = _robust_z(flat[~is_blank], _MIN_SPREAD_OF_FLATNESS)
        by_features = _robust_z(_distances(directions)[~is_blank], 1e-3)
        far[~is_blank] = np.hypot(by_pixels.clip(0), by_features.clip(0))
    return np.where(is_blank, 1, expit(far - _FAR))


def _distances(directions: np.ndarray) -> np.ndarray:
    reference = directions[permutation(len(directions), "outliers")[:_REFERENCE_ROWS]]
    count = 2 + int(_NEIGHBOUR_SHARE * len(reference))
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(reference)
    parts = np.array_split(directions, -(-len(directions) // _ROWS_AT_ONCE))
    return np.concatenate([search.kneighbors(part)[0][:, -1] for part in parts])


def _robust_z(values: np.ndarray, min_spread: float) -> np.ndarray:
    spread = max(float(median_abs_deviation(values, scale="normal")), min_spread)
    return (values - np.median(values)) / spread
