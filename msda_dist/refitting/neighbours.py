"""Each image's most similar images of the same site, and letting them share their predictions."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

_NEIGHBOURS, _ROWS_AT_ONCE = 5, 512
_OWN_SAY, _SWEEPS = 0.5, 10


class Neighbours:
    def __init__(self, features: np.ndarray) -> None:
        unit, size = normalize(features - features.mean(0)), len(features)
        count, found = min(_NEIGHBOURS, size - 1), []
        for start in range(0, size, _ROWS_AT_ONCE):
            distances = -(unit[start : start + _ROWS_AT_ONCE] @ unit.T)
            np.fill_diagonal(distances[:, start:], np.inf)
            found.append(np.argpartition(distances, count, 1)[:, : max(count, 1)].copy())
        nearest = np.concatenate(found)
        starts = np.arange(0, nearest.size + 1, nearest.shape[1])
        links = np.ones(nearest.size, np.float32)
        self._own = csr_array((links, nearest.ravel(), starts), shape=(size, size))
        self._both_ways = normalize(self._own + self._own.T, "l1")

    def vote(self, labels: np.ndarray) -> np.ndarray:
        """The commonest of the labels of each image's neighbours."""
        return (self._own @ np.eye(labels.max() + 1, dtype=np.float32)[labels]).argmax(1)

    def spread(self, probabilities: np.ndarray) -> np.ndarray:
        """Label propagation (Zhou et al., 2004)."""
        mixed = probabilities
        for _ in range(_SWEEPS):
            mixed = _OWN_SAY * probabilities + (1 - _OWN_SAY) * (self._both_ways @ mixed)
        return mixed
