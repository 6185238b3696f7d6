"""The paired tests and their marks, against scipy and against definitions."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from msda_dist.reports.cells import Cell
from msda_dist.reports.significance import best_rows, holm, paired_difference, pairwise_tests


def column(values):
    return {
        str(n): Cell.over_seeds(dict(enumerate(map(float, row)))) for n, row in enumerate(values)
    }


def best(values):
    return best_rows(cells := column(values), pairwise_tests(cells))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_is_the_closure_of_bonferronis_test(p_values):
    """A hypothesis falls if Bonferroni's test rejects every set of hypotheses that has it."""
    places = range(len(p_values))
    sets = [group for size in places for group in combinations(places, size + 1)]
    bonferroni = {group: min(1, len(group) * min(p_values[n] for n in group)) for group in sets}
    expected = [max(p for group, p in bonferroni.items() if n in group) for n in places]
    assert holm(p_values) == pytest.approx(expected)


@given(st.integers(2, 4), st.integers(2, 8), st.integers(0, 1000))
def test_every_pair_has_scipys_test(rows, seeds, seed):
    values = np.random.default_rng(seed).normal(60, 2, (rows, seeds))
    tests = pairwise_tests(column(values))
    assert len(tests) == rows * (rows - 1) / 2
    for (first, second), test in tests.items():
        expected = stats.ttest_rel(values[int(first)], values[int(second)])
        assert test.p_value == pytest.approx(expected.pvalue)
        interval = test.mean - test.margin, test.mean + test.margin
        assert interval == pytest.approx(tuple(expected.confidence_interval()))


def test_among_equal_rows_at_most_one_table_in_twenty_shows_a_difference():
    tables = np.random.default_rng(0).normal(60, 2, (400, 6, 5))
    tests = [pairwise_tests(column(values)).values() for values in tables]
    assert np.mean([any(test.is_significant for test in table) for table in tests]) <= 0.05
    assert np.mean([any(test.p_value <= 0.05 for test in table) for table in tests]) > 0.3


def test_rows_are_paired_by_seed_and_not_by_place():
    first, second = Cell.over_seeds({0: 50, 1: 61, 2: 72}), Cell.over_seeds({2: 70, 7: 0, 1: 60})
    found = paired_difference(first, second)
    assert found.seeds == 2
    assert found.p_value == pytest.approx(stats.ttest_rel([61, 72], [60, 70]).pvalue)


def test_a_difference_of_one_image_with_both_seeds_is_no_evidence():
    first, second = (Cell(by_seed={0: 70 + n, 1: 75 + n}, resolution=1) for n in (0, 1))
    assert paired_difference(first, second).p_value > 0.1
    assert paired_difference(first, first).p_value == 1


def test_ties_share_the_bold_and_a_small_steady_gap_does_not():
    seeds = np.array([60, 65, 70, 75, 80])
    noisy, steady = np.array([3, -4, 2, -5, 1]), np.array([1, 1.1, 0.9, 1.05, 0.95])
    assert best([seeds, seeds + noisy, seeds - steady]) == {"0", "1"}


def test_without_tests_the_highest_printed_mean_is_bold():
    assert best([[70.01], [70.0], [69.9]]) == {"0", "1"}
    assert best([[70, 71], [69]]) == {"0"}
    assert best([[70, 71]]) == set()
