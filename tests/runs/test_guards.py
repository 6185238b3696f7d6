"""The guards' rules, on made-up histories."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from msda_dist.runs.guards import Guards

GUESS = math.log(7)


def diverges_at(losses, steps=400):
    guards = Guards()
    found = (guards.divergence(n, steps, {"classification": x}, 7) for n, x in enumerate(losses, 1))
    return next((step for step, reason in enumerate(found, 1) if reason), None)


@given(st.integers(0, 10**6))
def test_a_noisy_loss_with_rare_spikes_is_no_divergence(seed):
    draw = random.Random(seed)
    noisy = (500 if draw.random() < 0.1 else draw.uniform(0, 1.5 * GUESS) for _ in range(399))
    assert diverges_at([GUESS, *noisy]) is None


def test_a_high_loss_must_last_and_longer_in_a_longer_run():
    assert diverges_at([GUESS] + [9] * 19 + [1] * 380) is None
    assert diverges_at([GUESS] + [9, 9, 1] * 100) == 57
    assert [diverges_at([GUESS] + [9] * 399, n) for n in (400, 2000, 10**6)] == [21, 101, 201]


def test_a_sum_over_heads_is_held_against_its_own_start():
    assert diverges_at([5 * GUESS] * 400) is None
    assert diverges_at([0.01] + [GUESS] * 399) is None, "a good start sets no bar"


@pytest.mark.parametrize("loss", [1e12, -1e12])
def test_a_huge_term_is_divergence_at_once(loss):
    assert "1e+12, in: mine" in Guards().divergence(1, 400, {"other": 1, "mine": loss}, 7)


@pytest.mark.parametrize(
    ("looks", "adapts_from", "expected"),
    [
        ("..EE.....", 1, 160),
        ("E.E.E.E.E", 0, None),
        ("TTTTTTTTT", 1, None),
        ("..TTTTTTT", 1, None),
        ("..TTTTTTT", 0, 160),
        ("TTTT.....", 0, None),
        ("TTTTTTTTT", 0, 240),
        (".TTTTTT..", 0.5, None),
        (".TTTTTTTT", 0.5, 360),
        ("TTTTT.TT.", 0.5, 320),
        ("EE.......", 0.5, 80),
    ],
)
def test_a_collapse_counts_unless_it_may_be_the_gap_between_domains(looks, adapts_from, expected):
    """At every 40th of 400 steps: none (.), on the Target alone, or Everywhere."""
    guards, ends = Guards(), []
    for step, look in zip(range(40, 400, 40), looks, strict=True):
        if guards.collapse(
            step, 400, None if look == "." else "collapsed", look == "E", adapts_from
        ):
            ends.append(step)
    assert min(ends, default=None) == expected
