from dataclasses import replace

import numpy as np
import pytest

from msda_dist.adapting.evidence import Evidence
from msda_dist.adapting.verdict import judge

ROWS = np.arange(1010)
EVEN, RARE = ROWS % 5, (ROWS % 101 == 0).astype(int)
NOISY = np.where(ROWS % 7 == 0, 0, EVEN)


def evidence(before, after, labels):
    shares = np.bincount(labels) / len(labels)
    return Evidence(
        predictions=np.stack([before, after]),
        confidences=np.ones((2, len(before))),
        held_out=np.stack([labels] * 3),
        recalls=np.ones(len(shares)),
        class_shares=shares,
        resemblance=np.ones(1),
        familiarity=np.array(0.9),
    )


@pytest.mark.parametrize(
    ("found", "verdict", "model", "kinds"),
    [
        (evidence(NOISY, EVEN, EVEN), "adapted", "adapted", set()),
        (evidence(RARE, RARE, RARE), "adapted", "adapted", set()),
        (evidence(0 * RARE, RARE, RARE), "adapted", "adapted", set()),
        (evidence(RARE, RARE, ROWS % 2), "adapted", "adapted", {"unbalanced"}),
        (
            evidence(RARE, 0 * RARE, RARE),
            *("source_only", "source_only", {"collapse", "negative_transfer"}),
        ),
        (
            evidence(RARE, RARE | (ROWS % 12 == 0), RARE),
            *("source_only", "source_only", {"negative_transfer"}),
        ),
        (evidence(0 * RARE, 0 * RARE, RARE), "uncertain", "adapted", {"collapse"}),
        (evidence(EVEN, ROWS // 202, EVEN), "uncertain", "adapted", {"negative_transfer"}),
        (
            replace(evidence(EVEN, EVEN, EVEN), familiarity=np.array(0.1)),
            *("uncertain", "adapted", {"unfamiliar"}),
        ),
        (
            replace(evidence(EVEN, EVEN, EVEN), recalls=np.full(5, 0.25)),
            *("uncertain", "adapted", {"undertrained"}),
        ),
    ],
)
def test_each_sign_leads_to_its_verdict(found, verdict, model, kinds):
    judged = judge(found, "abcde"[: len(found.class_shares)])
    assert (judged["verdict"], judged["model"]) == (verdict, model)
    assert {each["kind"] for each in judged["warnings"]} == kinds
    estimate = judged["estimate"]
    assert 0 <= estimate["low"] < estimate["accuracy"] < estimate["high"] <= 1
    assert (estimate["low"] == 0) == (verdict == "uncertain")


def test_disagreement_lowers_the_estimate_and_widens_its_range():
    sure, unsure = (judge(evidence(p, EVEN, EVEN), "abcde")["estimate"] for p in (EVEN, NOISY))
    assert unsure["accuracy"] < sure["accuracy"]
    assert unsure["high"] - unsure["low"] > sure["high"] - sure["low"]
