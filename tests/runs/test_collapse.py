import pytest
import torch

from msda_dist.runs.collapse import collapse_warnings

SPREAD = torch.rand(256, 32, generator=torch.Generator().manual_seed(0))
ROWS = torch.arange(256)


@pytest.mark.parametrize(
    ("features", "predictions", "classes", "expected"),
    [
        (SPREAD, ROWS % 10, 10, set()),
        (SPREAD, ROWS % 150, 345, set()),
        (SPREAD, (ROWS % 5 == 0).long(), 2, set()),
        (1 + SPREAD / 1000, ROWS % 10, 10, {"features"}),
        (0 * SPREAD, ROWS * 0, 2, {"features", "predictions"}),
        (SPREAD, ROWS % 2, 10, {"predictions"}),
    ],
)
def test_collapse_is_told_from_health(features, predictions, classes, expected):
    assert set(collapse_warnings(features, predictions, classes)) == expected
