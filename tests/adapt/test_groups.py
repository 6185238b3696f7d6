"""A slide, a patient or a video is one piece of evidence: in folds, the sample and the figures."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.grouped_intervals import POPULATIONS, coverage, simulated
from msda_dist.adapt.by_group import results_by_group
from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.preparing import Request, set_up
from msda_dist.adapt.sample import draw
from msda_dist.adapt.scores import LabelledSample, is_better, score_all
from msda_dist.adapt.status import against_baseline
from msda_dist.adapt.target import Target
from msda_dist.features.grouping import stratified_folds
from msda_dist.features.options import ProbeOptions
from msda_dist.features.sources import SourceFeatures
from msda_dist.features.target import TargetFeatures
from msda_dist.progress import no_progress
from msda_dist.stages.few_shot import LabelFreeFit, cross_validate
from tests.data.test_copies import scene


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_spread_each_class(seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(random.permutation(45), random.integers(5, 15, 45))
    labels = np.where(groups < 5, 2, groups % 2)
    folds = stratified_folds(labels, 5, groups)
    assert len({*zip(groups, folds, strict=True)}) == 45
    assert len({*zip(labels, folds, strict=True)}) == 15
    assert np.ptp(np.bincount(folds)) < 25
    for none in np.arange(len(labels)), 0 * labels:
        assert (stratified_folds(labels, 5, none) == stratified_folds(labels, 5)).all()


def videos(seed):
    """Frames of 40 videos, whose classes are drawn by lot, so that nothing can be learnt."""
    random, groups = np.random.default_rng(seed), np.repeat(np.arange(40), 8)
    features = random.normal(size=(40, 64))[groups] + random.normal(0, 0.1, (320, 64))
    return features.astype(np.float32), groups % 2, groups


def sources_of(features, labels, groups):
    prior = np.bincount(labels) / len(labels)
    return SourceFeatures.scaled(features, labels, 0 * labels, prior, None, ProbeOptions(), groups)


def test_the_next_frame_of_a_video_vouches_for_no_probe():
    features, labels, groups = videos(0)
    fooled, fair = sources_of(features, labels, None), sources_of(features, labels, groups)
    assert fooled.confusion.trace() > 1.9 and fooled.is_clustered
    assert fair.confusion.trace() < 1.4 and fair.clustering < 0.7


def test_a_class_that_one_video_shows_is_still_calibrated():
    features, _, groups = videos(0)
    assert sources_of(features, groups, groups).confusion.diagonal().mean() > 0.95


def test_labels_of_a_video_are_not_measured_by_its_other_labels():
    sources, (features, labels, groups) = sources_of(*videos(0)), videos(1)
    target = TargetFeatures(sources, features * sources.scale)

    def accuracy(groups):
        found = cross_validate(target, dict(enumerate(labels)), LabelFreeFit.fit(target), groups)
        return np.mean([logits.argmax() == labels[row] for row, logits in found.items()])

    assert accuracy(None) > 0.9 and accuracy(groups) < 0.7


def test_the_sample_takes_each_group_in_proportion_within_its_stratum():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), random.integers(5, 200, 30))
    strata = (random.random(len(groups)) < 0.2).astype(int)
    drawn = draw(strata, 100, groups)
    assert len(set(drawn)) == 100 and np.bincount(strata[drawn]).tolist() == [50, 50]
    for stratum in 0, 1:
        sizes = np.bincount(groups, strata == stratum)
        taken = np.bincount(groups[drawn], strata[drawn] == stratum, 30)
        assert np.abs(taken - 50 * sizes / sizes.sum()).max() < 1
    assert sorted(draw(strata[:40], 100, groups[:40] * 0)) == list(range(40))


@pytest.mark.parametrize("right", [10, 7, 0])
def test_repeating_ten_images_gives_the_interval_of_ten(right):
    groups = np.repeat(np.arange(10), 20)
    scores = score_all(0 * groups, (groups >= right).astype(int), "ab", groups)
    exact = binomtest(right, 10).proportion_ci()
    assert scores.accuracy[1:] == pytest.approx((exact.low, exact.high))
    assert scores.balanced_accuracy[1:] == pytest.approx((exact.low, exact.high), abs=0.02)
    assert scores.groups == 10


def test_groups_of_one_change_no_figure():
    labels, predicted = np.random.default_rng(0).integers(3, size=(2, 80))
    unique = np.arange(80, dtype=np.uint64)[::-1] << np.uint64(50)
    assert score_all(labels, predicted, "abc", unique) == score_all(labels, predicted, "abc")


@pytest.mark.parametrize("name", ["a tenth fail, the rest are easy", "tracks of one class"])
def test_intervals_hold_the_truth_with_groups_and_not_without(name):
    found = coverage(simulated(**POPULATIONS[name]), count=12, draws=40)
    assert found[True][:, 0].min() >= 0.9 and found[False][0, 0] < 0.8


def test_groups_that_are_alike_do_not_get_the_width_of_one_image_each():
    """Forty images in place of a hundred would widen a share's interval by 1.6."""
    found = coverage(simulated(), count=40, draws=10)
    *of_counts, _ = found[True][:, 1] / found[False][:, 1]
    assert max(of_counts) < 1.3


def test_winning_on_one_slide_does_not_make_a_model_better():
    truth, groups = np.zeros(200, int), np.repeat(np.arange(10), 20)
    labels, wrong_on_one = dict(enumerate(truth)), (groups == 0).astype(int)
    assert is_better(LabelledSample(truth, labels), truth, wrong_on_one)
    assert not is_better(LabelledSample(truth, labels, groups), truth, wrong_on_one)
    assert is_better(LabelledSample(truth, labels, groups), truth, np.arange(200) % 2)


def test_two_perfect_slides_ask_for_more_slides():
    labels, groups = np.arange(100) % 2, np.arange(100) // 50
    status, reason = against_baseline(score_all(labels, labels, "ab", groups), True, "your labels")
    assert status == "needs_labels" and "2 group(s)" in reason


def test_each_named_group_has_its_answers_and_scores_and_the_worst_comes_first():
    names = np.array([*"aaaabbbbccccc", "", ""], object)
    predictions = np.array([0, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1])
    target = SimpleNamespace(
        group_names=names,
        groups=np.repeat(np.arange(5), [4, 4, 5, 1, 1]),
        copies=np.arange(15),
        unseen=np.arange(15) != 12,
        classes=("good", "cracked"),
        sample=SimpleNamespace(strata=np.zeros(15, int)),
    )
    measurement = Measurement(target, {0: 0, 3: 1, 4: 0, 5: 0, 6: 0, 7: 1, 13: 1}, True, 0)
    b, a, c = results_by_group(measurement, predictions, predictions)
    assert (b.name, b.images, b.labelled, b.predicted) == ("b", 4, 4, {"cracked": 1})
    assert b.accuracy == pytest.approx((0.25, *binomtest(1, 4).proportion_ci()))
    assert {name: each.value for name, each in b.recall.items()} == {"good": 0, "cracked": 1}
    assert (a.accuracy.value, a.predicted) == (1, {"good": 0.75, "cracked": 0.25})
    assert (c.images, c.to_json()["accuracy"], c.recall) == (4, None, {})


def test_near_copies_are_no_evidence_in_a_folder_of_msda_adapt():
    """Each target scene is there twice, and five of them are in a source too."""
    lines = ["path,domain,label,group"]
    rows = [(n, 96, "old") for n in range(40)]
    rows += [(n, side, "new") for n in range(35, 65) for side in (64, 80)]
    Path("in").mkdir()
    for number, side, domain in rows:
        scene(number).resize((side, side)).save(f"in/{number}-{side}.jpg", quality=90)
        group = f"slide {number // 5}" if 40 <= number < 50 else ""
        lines.append(f"{number}-{side}.jpg,{domain},{'ab'[number % 2]},{group}")
    Path("in/labels.csv").write_text("\n".join(lines))
    settings = {"train.steps": 2, "model.backbone": "small_cnn", "data.image_size": 16}
    request = Request(Path("in/labels.csv"), "new", Path("out"), settings)
    Path("out").mkdir()
    target = Target(set_up(request, 1, no_progress, lambda line: None))
    scenes = np.array([int(path.split("-")[0]) for path in target.images.paths])
    assert (target.unseen == (scenes >= 40)).all()
    assert len(set(target.groups[target.unseen])) == 2 + 15
    assert Counter(target.group_names) == {"slide 8": 10, "slide 9": 10, "": 40}
    target.sample.draw_from_new_images(scenes % 2, target.unseen, 2)
    assert sorted(scenes[target.sample.measuring]) == list(range(40, 65))
    assert target.sample.draw_more(target.unseen, 2) == 0
