"""The papers' analyses and the label-free scores, against their definitions."""

import math

import numpy as np
import pytest

from msda_dist.reports.analyses import class_separation, domain_preference, pseudo_labels
from msda_dist.runs.scores import label_free_scores
from msda_dist.runs.snapshots import Snapshot


def snapshot(domains, **rows):
    rows = {name: np.array(values) for name, values in (rows | {"domains": domains}).items()}
    return Snapshot(step=1, domains=["a", "b", "target"], classes=["x", "y"], rows=rows)


def test_class_separation_is_of_the_sources_alone():
    found = snapshot([0, 0, 1, 1, 2], labels=[0, 1, 0, 1, 0], features=[[0], [10], [2], [12], [99]])
    between, within = 4 * 5**2 / (2 - 1), 4 * 1**2 / (4 - 2)
    assert class_separation(found) == pytest.approx(between / within)


def test_domain_preference_takes_an_equal_sample_of_each_source():
    found = snapshot([0] * 5 + [1] * 8, score=[*range(5), *range(5, 13)])
    assert domain_preference(found, "score").tolist() == [[0, 1], [0, 0.6], [0, 0.2]]


def test_pseudo_labels_count_what_is_strictly_above_the_threshold():
    probabilities = [[1, 0], [0.9, 0.1], [0.2, 0.8], [0.75, 0.25], [0.1, 0.9]]
    found = snapshot([0, 2, 2, 2, 2], probabilities=probabilities, labels=[0, 0, 0, 0, 1])
    counts, right = pseudo_labels(found, 0.75)
    assert (counts.tolist(), right) == ([1, 2], pytest.approx(2 / 3))


def test_scores_are_highest_for_sure_even_predictions_and_lowest_for_a_collapse():
    classes = np.arange(30) % 3
    sure, features = np.eye(3)[classes], 10 * np.eye(3)[classes]
    best = {"infomax": math.log(3), "bnm": 3 * 10**0.5 / 30, "class_ami": 1}
    assert label_free_scores(sure, features, None) == pytest.approx(best, abs=1e-6)
    worst = {"infomax": 0, "bnm": 30**0.5 / 30, "class_ami": 0, "source_validation": 0.5}
    collapsed = label_free_scores(np.eye(3)[0 * classes], 0 * features, 0.5)
    assert collapsed == pytest.approx(worst, abs=1e-6)
