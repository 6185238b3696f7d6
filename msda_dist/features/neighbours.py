"""Each image's most similar images of the same site, and letting them share their predictions."""

import numpy as np
from scipy.sparse import csr_array, identity
from sklearn.preprocessing import normalize

from msda_dist.features.grouping import one_hot

_LINKED, _VOTERS, _ROWS_AT_ONCE = 8, 5, 512
_TIE_BREAK = 1e-3
_OWN_SAY, _SWEEPS = 0.5, 10


class Neighbours:
    """Two images are linked only if each is near the other.

    So an image of a rare class, whose nearest are all of a common one, is not outvoted by them.
    """

    def __init__(self, features: np.ndarray) -> None:
        unit, size = normalize(features - features.mean(0)), len(features)
        count, found = max(1, min(_LINKED, size - 1)), []
        for start in range(0, size, _ROWS_AT_ONCE):
            distances = -(unit[start : start + _ROWS_AT_ONCE] @ unit.T)
            np.fill_diagonal(distances[:, start:], np.inf)
            found.append(np.argpartition(distances, range(count), 1)[:, :count].copy())
        self._nearest = np.concatenate(found)
        starts, ones = np.arange(size + 1) * count, np.ones(size * count, np.float32)
        own = csr_array((ones, self._nearest.ravel(), starts), shape=(size, size))
        itself = csr_array(identity(size, np.float32)) * _TIE_BREAK
        self._links = normalize(own.multiply(own.T) + itself, "l1")

    def vote_of_nearest(self, labels: np.ndarray) -> np.ndarray:
        """The commonest label among each image's five nearest, linked or not."""
        votes = np.sort(labels[self._nearest[:, :_VOTERS]], 1)
        counts = (votes[:, :, None] == votes[:, None, :]).sum(2)
        return votes[np.arange(len(votes)), counts.argmax(1)]

    def vote_of_linked(self, labels: np.ndarray) -> np.ndarray:
        """An image without a link keeps its own label."""
        votes = csr_array(self._links @ one_hot(labels, labels.max() + 1))
        votes.sort_indices()  # A tie goes to the first class.
        return np.ravel(votes.argmax(1))

    def spread(self, probabilities: np.ndarray) -> np.ndarray:
        """Label propagation (Zhou et al., 2004)."""
        mixed = probabilities
        for _ in range(_SWEEPS):
            mixed = _OWN_SAY * probabilities + (1 - _OWN_SAY) * (self._links @ mixed)
        return mixed
