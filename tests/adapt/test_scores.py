"""Scores from a labelled sample, against those of the whole target."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, f1_score, precision_score, recall_score

from msda_dist.adapt.sample import draw, strata_of
from msda_dist.adapt.scores import LabelledSample, is_better, score, score_all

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
    return {name: score(sample, own, classes).to_json() for name, own in named} | {"sample": sample}


def test_with_every_label_the_scores_are_exact_and_the_interval_is_the_binomial_one():
    truth, predictions = world(0, 90, (0.5, 0.3, 0.2))
    found = measured(truth, predictions)
    for name, own in zip(("source_only", "adapted"), predictions, strict=True):
        exact = binomtest(int((own == truth).sum()), len(truth))
        assert [*found[name]["accuracy"].values()] == pytest.approx(
            [exact.statistic, *exact.proportion_ci()]
        )
        assert found[name]["balanced_accuracy"] == pytest.approx(
            balanced_accuracy_score(truth, own)
        )
        assert found[name]["macro_f1"] == pytest.approx(f1_score(truth, own, average="macro"))
        for kind, metric in (("recall", recall_score), ("precision", precision_score)):
            ours = [found[name]["classes"][each][kind]["value"] for each in CLASSES]
            np.testing.assert_allclose(ours, metric(truth, own, average=None))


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
                (found[name]["balanced_accuracy_interval"], balanced_accuracy_score(truth, own)),
            ]
            errors.append(pairs[0][0]["value"] - pairs[0][1])
            inside.append([span["low"] <= true <= span["high"] for span, true in pairs])
    assert abs(np.mean(errors)) < 0.005
    assert np.mean(inside, 0).min() >= 0.93


@pytest.mark.parametrize("predicted", [[0] * 6 + [1] * 3, [0] * 9, [1] * 6 + [0] * 3])
def test_a_few_labels_never_give_an_interval_without_width(predicted):
    found = score_all(np.array([0] * 6 + [1] * 3), np.array(predicted), ["a", "b"])
    spans = found.accuracy, found.balanced_accuracy, *found.recall.values()
    assert all(span.high - span.low > 0.3 for span in (*spans, *found.precision.values()) if span)


def test_the_baseline_is_the_commonest_class_of_the_target_and_not_of_the_sample():
    truth, predictions = world(0, shares=(0.1, 0.8, 0.1), errors=(0.05, 0.05))
    baseline = measured(truth, predictions)["adapted"]["baseline"]
    expected = {"name": "b", "accuracy": (truth == 1).mean(), "balanced_accuracy": 1 / 3}
    assert baseline == pytest.approx(expected, abs=0.04)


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
