"""How many independent images a weighted sample is worth, if its images come in groups.

The variance of a mean is measured between the groups' totals, as in a cluster survey (Kish 1965).
A few groups can look alike by chance. So for the low end of an interval, one more group of typical
weight is supposed, in which every image scores 0, and for the high end one in which all score 1.
Ten slides without a mistake are then worth ten images, however many images they have.
"""

import numpy as np


def design_effects(
    values: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    cells: np.ndarray,
    count: int,
    extremes: tuple[float, float] = (0, 1),
) -> np.ndarray:
    """The factors by which groups raise the variance of the weighted mean in each of `count` cells.

    `groups` are whole numbers from 0, and `extremes` the values of the two supposed groups. The
    result is [2, count], for the low ends and the high ends. It is 1 where no two images of a cell
    share a group, and at most what it would be if all the images of a group were the same.
    """
    pairs, pair_of_row = np.unique(groups * count + cells, return_inverse=True)
    if len(pairs) == len(values):
        return np.ones((2, count))

    def over_images(terms: np.ndarray) -> np.ndarray:
        return np.bincount(cells, terms, count)

    def over_groups(terms: np.ndarray) -> np.ndarray:
        return np.bincount(pairs % count, terms, count)

    shares = weights / over_images(weights)[cells]
    group_shares, group_totals = (np.bincount(pair_of_row, shares * each) for each in (1, values))
    # One over the effective number of images, and of groups.
    of_images, of_groups = (
        each.clip(1e-12) for each in (over_images(shares**2), over_groups(group_shares**2))
    )
    effects, total = [], 1 + of_groups  # The supposed group has the weight `of_groups`.
    for supposed in extremes:
        mean = (over_images(shares * values) + of_groups * supposed) / total
        supposed_square = (supposed - mean) ** 2
        squares = over_images(shares * (values - mean[cells]) ** 2) + of_groups * supposed_square
        residuals = group_totals - group_shares * mean[pairs % count]
        between = over_groups(residuals**2) + of_groups**2 * supposed_square
        # The variance of the mean, in units of one image's. Centring has lost one group's worth.
        variance = np.divide(between * total, squares, out=of_groups.copy(), where=squares > 1e-12)
        effects.append(variance.clip(of_images, of_groups) / of_images)
    return np.array(effects)
