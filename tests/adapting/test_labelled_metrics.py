"""Scores from a labelled sample, against those of the whole target."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from msda_dist.adapting.labelled_metrics import LabelledSample, is_better, scores
from msda_dist.adapting.sample import draw, strata_of

CLASSES = ["a", "b", "c"]


def world(seed, count=2000, shares=(0.8, 0.17, 0.03), errors=(0.3, 0.15)):
    random = np.random.default_rng(seed)
    truth = random.choice(len(shares), count, p=shares)
    guesses = random.integers(0, len(shares), (2, count))
    return truth, np.where(random.random((2, count)) < np.array(errors)[:, None], guesses, truth)


def measured(truth, predictions, rows=None, classes=CLASSES):
    strata = strata_of(*predictions[::-1])
    sample = LabelledSample(strata, {row: truth[row] for row in rows or draw(strata, 100)})
    named = zip(("source_only", "adapted"), predictions, strict=True)
    return {name: scores(sample, own, classes) for name, own in named} | {"sample": sample}


def test_with_every_label_the_scores_are_exact():
    truth, predictions = world(0, 90, (0.5, 0.3, 0.2))
    found = measured(truth, predictions)
    for name, own in zip(("source_only", "adapted"), predictions, strict=True):
        assert set(found[name]["accuracy"].values()) == {(own == truth).mean()}
        assert found[name]["macro_f1"] == pytest.approx(f1_score(truth, own, average="macro"))
        for kind, score in (("recall", recall_score), ("precision", precision_score)):
            ours = [found[name]["classes"][each][kind]["value"] for each in CLASSES]
            np.testing.assert_allclose(ours, score(truth, own, average=None))


def test_estimates_are_unbiased_and_their_intervals_hold_the_truth():
    errors, inside = [], []
    for seed in range(100):
        truth, predictions = world(seed)
        found = measured(truth, predictions)
        for name, own in zip(("source_only", "adapted"), predictions, strict=True):
            rare = found[name]["classes"]["c"]
            pairs = [
                (found[name]["accuracy"], (own == truth).mean()),
                (rare["precision"], (truth[own == 2] == 2).mean()),
                (rare["recall"] or {"low": 0, "high": 1}, (own[truth == 2] == 2).mean()),
            ]
            errors.append(pairs[0][0]["value"] - pairs[0][1])
            inside.append([span["low"] <= true <= span["high"] for span, true in pairs])
    assert abs(np.mean(errors)) < 0.005
    assert np.mean(inside, 0).min() >= 0.93


def test_the_sample_has_equally_many_of_each_predicted_class():
    _, predictions = world(0)
    rows = draw(strata_of(*predictions[::-1]), 100)
    assert len(set(rows)) == 100
    assert np.ptp(np.bincount(predictions[1][rows])) <= 2


def test_a_stratum_without_labels_widens_the_interval():
    truth, predictions = world(0)
    rows = [row for row in draw(strata_of(*predictions[::-1]), 100) if predictions[1, row] != 0]
    span = measured(truth, predictions, rows)["adapted"]["accuracy"]
    assert span["high"] - span["low"] > (predictions[1] == 0).mean()


def test_at_100_to_1_the_more_accurate_model_loses_if_it_ignores_the_rare_class():
    truth = (np.arange(2020) < 20).astype(int)
    wary = (np.arange(2020) < 50).astype(int)
    found = measured(truth, np.stack([0 * truth, wary]), classes=["sound", "faulty"])
    assert found["source_only"]["accuracy"]["value"] > found["adapted"]["accuracy"]["value"]
    assert found["adapted"]["macro_f1"] > found["source_only"]["macro_f1"]


def test_only_a_clear_difference_makes_a_model_better():
    for errors, expected in ((0.5, 0.1), True), ((0.2, 0.2), False):
        truth, predictions = world(0, errors=errors)
        assert is_better(measured(truth, predictions)["sample"], *predictions[::-1]) == expected
