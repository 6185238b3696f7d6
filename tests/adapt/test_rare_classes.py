"""Each class's ranking, and the threshold that a required recall sets."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import mannwhitneyu, norm

from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.ranking import RECALLS, rankings
from msda_dist.adapt.sample import draw
from msda_dist.adapt.thresholds import offset_for_recall
from msda_dist.adapt.with_labels import _labels_do_not_help

APART, SIZE = 1.5, 4000


def site(seed, labels):
    """A fifth are rare. Their margins are 1.5 deviations higher, and mostly below 0."""
    random = np.random.default_rng(seed)
    truth = (random.random(SIZE) < 0.2).astype(int)
    margins = random.normal(APART * truth - 1.8)
    strata = (margins > 0).astype(int)
    target = SimpleNamespace(
        unseen=np.ones(SIZE, bool),
        groups=np.arange(SIZE),
        classes=("common", "rare"),
        sample=SimpleNamespace(strata=strata),
    )
    known = {row: truth[row] for row in draw(strata, labels)}
    return margins, Measurement(target, known, is_enough=True, cannot_tell=0)


def true_recall(offset):
    return norm.sf(-offset, APART - 1.8)


def test_a_recall_that_the_labels_show_holds_on_new_images_and_is_not_overshot():
    recalls = []
    for seed in range(60):
        margins, measurement = site(seed, 600)
        offset = offset_for_recall(margins, np.zeros(SIZE, int), 1, 0.8, measurement)
        assert measurement.scores(1 * (margins + offset > 0)).recall["rare"].low >= 0.8
        recalls.append(true_recall(offset))
    assert np.mean(np.array(recalls) >= 0.8) >= 0.95 and np.median(recalls) < 0.95


def test_too_few_labels_aim_at_the_recall_and_a_met_one_moves_nothing():
    recalls = []
    for seed in range(40):
        margins, measurement = site(seed, 100)
        recalls.append(
            true_recall(offset_for_recall(margins, 0 * margins.astype(int), 1, 0.9, measurement))
        )
    assert np.median(recalls) == pytest.approx(0.9, abs=0.06)
    margins, measurement = site(0, 600)
    assert offset_for_recall(margins, np.zeros(SIZE, int), 1, 0.1, measurement) == 0


def test_the_auroc_of_a_stratified_sample_is_the_sites_and_its_interval_holds():
    expected, found = norm.cdf(APART / 2**0.5), []
    for seed in range(100):
        margins, measurement = site(seed, 100)
        model = SimpleNamespace(fair_logits=lambda rows, m=margins: np.c_[0 * m, m][rows])
        found.append(measurement.rankings(model)["rare"].auroc)
    assert np.mean([each.value for each in found]) == pytest.approx(expected, abs=0.02)
    assert np.mean([each.low <= expected <= each.high for each in found]) >= 0.9


def test_without_weights_it_is_mann_and_whitneys_and_a_perfect_one_has_a_width():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    logits = np.c_[np.zeros(60), random.normal(labels), np.full(60, -99)]
    found = rankings(logits, labels, np.ones(60), "abc")
    pairs = mannwhitneyu(logits[labels == 1, 1], logits[labels == 0, 1]).statistic
    assert found.keys() == {"a", "b"} and found["b"].auroc.value == pytest.approx(pairs / 900)
    lowest = logits[labels == 1, 1].min()
    assert found["b"].precisions[-1] == 30 / (logits[:, 1] >= lowest).sum()
    perfect = rankings(np.eye(2)[labels], labels, np.ones(60), "ab")["b"]
    assert 0.8 < perfect.auroc.low < 1 and perfect.precisions == [1] * len(RECALLS)


@pytest.mark.parametrize(("apart", "is_told"), [(1, True), (4, False)])
def test_labels_are_called_useless_only_if_the_ranking_had_room_to_gain(apart, is_told):
    """Both models miss half of the rare class. With classes 4 apart, the AUROC is 0.998."""
    _, measurement = site(0, 400)
    margins = np.full(SIZE, -1.0)
    for row, label in measurement.labels.items():
        margins[row] = np.random.default_rng(row).normal(apart * (label - 1))
    model = SimpleNamespace(
        fair_predictions=1 * (margins > 0), fair_logits=lambda rows: np.outer(margins[rows], [0, 1])
    )
    assert measurement.scores(model.fair_predictions).balanced_accuracy.value < 0.85
    concerns = _labels_do_not_help(model, [model], measurement, SimpleNamespace(runs={}))
    assert bool(list(concerns)) == is_told


def test_a_review_queue_holds_back_its_share_of_new_images_though_the_labelled_look_sure():
    margins, measurement = site(0, SIZE // 2)
    fresh, learnt = expit(np.abs(margins)), list(measurement.labels)
    as_exported = fresh.copy()
    as_exported[learnt] = 1
    model = SimpleNamespace(
        out_of_fold=dict.fromkeys(learnt), fair_logits=lambda rows: np.outer(margins[rows], [0, 1])
    )
    threshold = measurement.coverage(model, as_exported).points[10].threshold
    assert (fresh < threshold).mean() == pytest.approx(0.1, abs=0.005)
