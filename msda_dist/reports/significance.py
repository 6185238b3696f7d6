"""Paired tests between the rows of a table, and the marks that they justify.

Runs with one seed share their order of images and their starting weights, so rows are paired by
seed. Within a column every row is tested against every other, and Holm's method corrects for that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean, stdev

from scipy.special import stdtr, stdtrit

from msda_dist.reports.cells import Cell

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    """One cell minus another, over the seeds that both have."""

    mean: float
    seeds: int
    margin: float | None = None
    """Half the width of Student's interval. This and the p-values take two seeds or more."""
    p_value: float | None = None
    p_holm: float | None = None

    @property
    def is_significant(self) -> bool:
        return self.p_holm is not None and self.p_holm <= LEVEL


Tests = dict[tuple[str, str], Difference]
"""A column's tests, by the labels of two rows. Each is of the first row minus the second."""


def paired_difference(first: Cell, second: Cell) -> Difference | None:
    """A two-sided paired t-test, or None if the cells share no seed."""
    differences = [v - second.by_seed[s] for s, v in first.by_seed.items() if s in second.by_seed]
    if (count := len(differences)) < 2:
        return Difference(differences[0], 1) if differences else None
    # An accuracy counts images, so a few differences may be equal by chance, which would give
    # p = 0. Their spread is therefore at least that of rounding two figures to whole images.
    rounding = math.hypot(first.resolution, second.resolution) / math.sqrt(12)
    mean, error = fmean(differences), max(stdev(differences), rounding) / math.sqrt(count)
    p_value = 2 * float(stdtr(count - 1, -abs(mean) / error)) if error else float(mean == 0)
    return Difference(mean, count, float(stdtrit(count - 1, 1 - LEVEL / 2)) * error, p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    adjusted, largest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        largest = max(largest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, largest)
    return adjusted


def pairwise_tests(cells: Mapping[str, Cell]) -> Tests:
    """Test each row of a column against every earlier one with which it shares two seeds."""
    tests: Tests = {}
    for earlier, later in combinations(cells, 2):
        if (found := paired_difference(cells[later], cells[earlier])) and found.seeds > 1:
            tests[later, earlier] = found
    adjusted = holm([test.p_value or 0.0 for test in tests.values()])
    return {pair: replace(tests[pair], p_holm=p) for pair, p in zip(tests, adjusted, strict=True)}


def significantly_worse(tests: Tests) -> set[tuple[str, str]]:
    """The pairs of labels in which the first row is significantly below the second."""
    significant = ((pair, test) for pair, test in tests.items() if test.is_significant)
    return {(a, b) if test.mean < 0 else (b, a) for (a, b), test in significant}


def best_rows(cells: Mapping[str, Cell], tests: Tests) -> set[str]:
    """The rows that no other beats. Without a test between two rows, their printed means decide."""
    means = {n: round(c.mean, 1) for n, c in cells.items() if c.mean is not None and not c.fault}
    worse = significantly_worse(tests)

    def is_beaten(row: str, other: str) -> bool:
        is_tested = (row, other) in tests or (other, row) in tests
        return (row, other) in worse if is_tested else means[row] < means[other]

    best = {row for row in means if not any(is_beaten(row, other) for other in means)}
    return best if len(means) > 1 else set()
