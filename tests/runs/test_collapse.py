import numpy as np
import pytest

from msda_dist.runs.collapse import collapse_warnings

SPREAD = np.random.default_rng(0).random((1024, 32))
ROWS = np.arange(1024)
RARE = (100 / 101, 1 / 101)


def even(classes):
    return (1 / classes,) * classes


@pytest.mark.parametrize(
    ("features", "predictions", "shares", "expected"),
    [
        (SPREAD, ROWS % 10, even(10), set()),
        (SPREAD[:256], ROWS[:256] % 150, even(345), set()),
        (SPREAD, ROWS % 5 == 0, even(2), set()),
        (1 + SPREAD / 1000, ROWS % 10, even(10), {"features"}),
        (0 * SPREAD, ROWS * 0, even(2), {"features", "predictions"}),
        (SPREAD, ROWS % 2, even(10), {"predictions"}),
        (SPREAD, ROWS % 101 == 0, RARE, set()),
        (SPREAD, ROWS * 0, RARE, {"predictions"}),
        (SPREAD[:256], ROWS[:256] * 0, RARE, set()),
    ],
)
def test_collapse_is_told_from_health(features, predictions, shares, expected):
    assert set(collapse_warnings(features, predictions.astype(int), shares)) == expected
