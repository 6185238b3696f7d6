"""The bar that a model must clear, and the evidence on which a new one replaces it."""

import numpy as np
import pytest

from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.replacing import is_no_worse_on_picked, is_no_worse_on_sample
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.sample import draw
from msda_dist.adapt.scores import LabelledSample, score, score_all
from msda_dist.adapt.status import against_baseline
from msda_dist.errors import InputError
from tests.sites import cross_validated, gaussian_site, head_of, taught


def sampled(shares, recalls, labels=100, seed=0):
    """The scores of a model with these recalls, from a sample of 2,000 images."""
    random, classes = np.random.default_rng(seed), len(shares)
    truth = random.choice(classes, 2000, p=shares)
    is_right = random.random(2000) < np.array(recalls)[truth]
    predicted = np.where(is_right, truth, (truth + random.integers(1, classes, 2000)) % classes)
    sample = LabelledSample(predicted, {row: truth[row] for row in draw(predicted, labels)})
    return score(sample, predicted, [f"class {n}" for n in range(classes)])


@pytest.mark.parametrize(
    ("shares", "recalls", "labels", "expected"),
    [
        ((0.76, 0.24), (0.56, 0.56), 100, "not_usable"),
        ((0.76, 0.24), (0.56, 0.56), 2000, "not_usable"),
        ((0.5, 0.5), (0.5, 0.5), 100, "not_usable"),
        ((0.9, 0.1), (1, 0), 100, "not_usable"),
        ((0.5, 0.5), (0.5, 0.5), 6, "needs_labels"),
        ((0.5, 0.5), (0.95, 0.95), 4, "needs_labels"),
        ((1, 0), (0.98, 0.98), 100, "needs_labels"),
        ((0.5, 0.5), (0.85, 0.85), 100, "ready"),
        ((0.1,) * 10, (0.4,) * 10, 100, "ready"),
        ((0.95, 0.05), (0.9, 0.9), 1000, "ready"),
    ],
)
def test_a_model_is_held_against_always_answering_the_commonest_class(
    shares, recalls, labels, expected
):
    found = [
        against_baseline(sampled(shares, recalls, labels, seed), labels >= 50, "these").status
        for seed in range(20)
    ]
    assert found.count(expected) >= 17
    assert expected == "ready" or "ready" not in found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("accuracy=0.7", "ready"),
        ("accuracy=88%", "needs_labels"),
        ("balanced_accuracy=0.99", "not_usable"),
        ("recall:A:b=c=0.9", "ready"),
        ("recall:b=0.95", "not_usable"),
        ("precision:b=0.9", "ready"),
        ("precision:unseen=0.1", "needs_labels"),
    ],
)
def test_a_requirement_is_met_only_if_its_whole_interval_reaches_the_bar(text, expected):
    classes = ["a:b=c", "b", "unseen"]
    found = score_all(np.repeat([0, 1], 50), np.repeat([0, 1], [60, 40]), classes)
    requirement = Requirement.parse(text).for_classes(classes)
    assert requirement.check(found, True).status == expected
    assert requirement.to_json(found)["met"] == (expected == "ready")
    assert requirement.check(None, False).status == "needs_labels"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("accuracy", "METRIC=VALUE"),
        ("acuracy=0.9", "Did you mean 'accuracy'"),
        ("recall=0.9", "recall:CLASS=0.9"),
        ("accuracy:cat=0.9", "write accuracy=0.9"),
        ("accuracy=90", "from 0 to 1"),
        ("accuracy=nan", "from 0 to 1"),
        ("recall:cta=0.9", "Did you mean 'cat'"),
    ],
)
def test_a_misspelt_requirement_is_named(text, expected):
    with pytest.raises(InputError, match=expected):
        Requirement.parse(text).for_classes(["cat", "dog"])


def taught_on(site, truth, rows):
    """The labels, the taught model's predictions, and those with cross-validated ones."""
    labels = {row: truth[row] for row in rows}
    predictions = taught(site, labels).predict(site.features)
    held_out, found = predictions.copy(), cross_validated(site, labels)
    held_out[list(found)] = list(found.values())
    return labels, predictions, held_out


@pytest.mark.parametrize("confirmed", [0, 20])
@pytest.mark.parametrize("seed", range(3))
def test_corrections_of_mistakes_do_not_replace_a_good_model_with_a_worse_one(seed, confirmed):
    site, truth = gaussian_site(noise=0.4, seed=seed)
    old = (head := head_of(site)).predict(site.features)
    surest = np.argsort(-head.probabilities(site.features).max(1))[:confirmed]
    labels, new, held_out = taught_on(site, truth, [*np.flatnonzero(old != truth)[:20], *surest])
    support = Evidence.with_new_probes(site, {"old": old}, np.ones(3)).support("old")
    is_taken = is_no_worse_on_picked(held_out, old, labels, support)
    assert ((new if is_taken else old) == truth).mean() > (old == truth).mean() - 0.02
    assert confirmed or (new == truth).mean() < (old == truth).mean() - 0.04


def test_corrections_of_one_class_do_not_replace_a_weak_model_with_a_collapsed_one():
    old, labels = np.repeat([0, 1, 2], [12, 94, 194]), dict.fromkeys(range(280, 300), 0)
    assert not is_no_worse_on_picked(0 * old, old, labels, 0.47)


def test_labels_that_help_replace_the_model_with_or_without_the_sample():
    site, _ = gaussian_site((1, 1), noise=0.4)
    truth, old = (
        (site.features[:, 12] > 0).astype(int),
        head_of(site, "plain").predict(site.features),
    )
    labels, _, held_out = taught_on(site, truth, range(100))
    assert is_no_worse_on_picked(held_out, old, labels, 0.6)
    new, before = (score_all(truth[:100], each[:100], "ab") for each in (held_out, old))
    assert is_no_worse_on_sample(new, before) and not is_no_worse_on_sample(before, new)
