"""The mutual nearest-neighbour graph of one domain's images, with votes and label propagation."""

import numpy as np
from scipy.sparse import csr_array, identity
from scipy.stats import mode
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from msda_dist.features.grouping import one_hot

_VOTERS = 5
_SELF_LINK = 1e-3
"""Every image has a link of this weight to itself, which breaks ties."""
_PROPAGATED_SHARE, _PROPAGATION_STEPS = 0.5, 10


class NeighbourGraph:
    """Two images are linked only if each is among the other's nearest, by cosine.

    So an image of a rare class, whose nearest are all of a common one, is not outvoted by them.
    """

    def __init__(self, features: np.ndarray, neighbours: int) -> None:
        size, directions = len(features), normalize(features - features.mean(0))
        count = max(1, min(neighbours, size - 1))
        nearest = csr_array(kneighbors_graph(directions, count, include_self=size == 1))
        self._nearest = nearest.indices.reshape(size, count).copy()  # The nearest comes first.
        links = nearest.multiply(nearest.T) + _SELF_LINK * csr_array(identity(size))
        self._links = normalize(links.astype(np.float32), "l1")

    def vote_of_nearest(self, labels: np.ndarray) -> np.ndarray:
        """The commonest label among each image's five nearest, linked or not."""
        return mode(labels[self._nearest[:, :_VOTERS]], axis=1).mode

    def vote_of_linked(self, labels: np.ndarray) -> np.ndarray:
        """An image without a link keeps its label."""
        votes = csr_array(self._links @ one_hot(labels, labels.max() + 1))
        votes.sort_indices()  # A tie goes to the first class.
        return np.ravel(votes.argmax(1))

    def propagate(self, probabilities: np.ndarray) -> np.ndarray:
        """Label propagation (Zhou et al., 2004)."""
        mixed, share = probabilities, _PROPAGATED_SHARE
        for _ in range(_PROPAGATION_STEPS):
            mixed = (1 - share) * probabilities + share * (self._links @ mixed)
        return mixed


def vote_of_other_groups(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Like `vote_of_nearest`, but the next frame of the same video has no vote.

    It compares all pairs of rows, of which there must be two groups or more.
    """
    directions, is_same = normalize(features - features.mean(0)), groups[:, None] == groups
    count = min(_VOTERS, int((~is_same).sum(1).min()))
    distances = np.where(is_same, np.inf, -directions @ directions.T)
    return mode(labels[np.argpartition(distances, count - 1, 1)[:, :count]], axis=1).mode
