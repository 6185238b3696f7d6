"""How much less a sample says when its images come in groups, such as slides or videos.

Images of one group share a part ρ of their variance, the intraclass correlation. The mean of N
images in groups of sizes n_g then has this variance, in units of one image's:

    1 / N + ρ · (Σ (n_g / N)² − 1 / N)
"""

from typing import NamedTuple

import numpy as np

from msda_dist.features.grouping import sums_by


class Grouping(NamedTuple):
    images: float
    groups: float
    concentration: float
    """Σ (n_g / N)²: the chance that two images drawn at random are of one group."""
    is_given: bool
    """Whether the user named the groups. Otherwise only copies of an image form one."""

    @classmethod
    def of(cls, groups: np.ndarray, is_given: bool) -> "Grouping":
        sizes = np.unique(groups, return_counts=True)[1]
        return cls(len(groups), len(sizes), float(np.square(sizes / len(groups)).sum()), is_given)

    @property
    def pairs_seen(self) -> float:
        """How much the sample can say of ρ: nothing with one group, or one image in each."""
        return min(self.groups - 1, self.images - self.groups)

    def excess(self, other: "Grouping") -> float:
        """The factor on ρ. Groups that nobody named are taken to be as large as `other`'s."""
        concentration = self.concentration
        if other.is_given and not self.is_given:
            concentration = max(concentration, other.concentration * other.images / self.images)
        return min(concentration, 1) - 1 / self.images


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[groups, width], in the order in which the groups first appear."""
    _, first, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return sums_by(numbers, values, len(first))[first.argsort()]


def intraclass_correlation(values: np.ndarray, groups: np.ndarray) -> float:
    """The one-way analysis of variance's estimate, over all columns of `values` [rows, width]."""
    grouping = Grouping.of(groups, True)
    if not grouping.pairs_seen:
        return 0
    rows, count = grouping.images, grouping.groups
    centred = values.astype(float) - values.mean(0)
    sizes = group_sums(np.ones((len(groups), 1)), groups)
    between = (np.square(group_sums(centred, groups)) / sizes).sum()
    within = (np.square(centred).sum() - between) / (rows - count)
    usual_size = rows * (1 - grouping.concentration) / (count - 1)
    shared = max(0, between / (count - 1) - within) / usual_size
    return float(shared / max(shared + within, 1e-12))
