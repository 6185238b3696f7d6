import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from msda_dist.features import linear
from msda_dist.features.active_learning import select_by_margin
from msda_dist.features.neighbours import NeighbourGraph
from msda_dist.features.sources import SourceFeatures
from msda_dist.stages.linear_probe import PROBES, choose_probe
from tests.sites import cross_validated, gaussian_site, head_of, taught


def scores(site, truth):
    return {
        n: balanced_accuracy_score(truth, head_of(site, n).predict(site.features)) for n in PROBES
    }


@pytest.mark.parametrize("classes", [2, 3])
def test_a_fit_is_the_minimum_of_its_loss(classes):
    sources = gaussian_site((1,) * classes, noise=0.5)[0].sources
    head = sources.fit(sources.features, sources.labels, sources.weights)
    weight, bias = (torch.tensor(each, requires_grad=True) for each in head)
    logits = torch.tensor(sources.features) @ weight.T + bias
    losses = F.cross_entropy(logits, torch.tensor(sources.labels), reduction="none")
    (losses.mean() + 1e-4 / 2 * weight.square().sum()).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 2e-4


def test_neighbours_vote_as_scikit_learns_do():
    site, truth = gaussian_site((1, 1), noise=0.6, count=700)
    unit = normalize(site.features - site.features.mean(0))
    expected = KNeighborsClassifier(5).fit(unit, truth).predict(None)
    assert (NeighbourGraph(site.features, 8).vote_of_nearest(truth) == expected).all()


def test_each_sites_offset_is_removed_whatever_its_class_mix():
    random = np.random.default_rng(0)
    sites = np.arange(3000) % 100
    labels = (sites + random.integers(0, 20, 3000)) % 25
    means, offsets = random.normal(size=(25, 4)), random.normal(size=(100, 4))
    features = (means[labels] + offsets[sites]).astype(np.float32)
    sources = SourceFeatures(features, labels, sites, np.ones(25) / 25)
    assert (sources.centred - means[labels]).std(0).max() < 0.02


def test_a_bias_that_no_mix_explains_is_centred_away():
    site, truth = gaussian_site((1, 1), bias=1.2, noise=0.55)
    found = scores(site, truth)
    assert choose_probe(site).name == "centred" and found["centred"] > 0.88 > 0.7 > found["plain"]


@pytest.mark.parametrize("seed", range(5))
def test_a_bias_that_a_mix_could_explain_is_known_by_the_shape_of_the_logits(seed):
    site, truth = gaussian_site((1, 1), 0.8, 0.55, sizes=(900, 900), count=3000, seed=seed)
    found = scores(site, truth)
    assert not site.is_biased and choose_probe(site).name == "centred"
    assert found["centred"] > found["mix_corrected"] + 0.02


@pytest.mark.parametrize("mix", [(20, 1), (1, 20), (8, 1)])
def test_a_changed_mix_is_not_taken_for_a_bias(mix):
    site, truth = gaussian_site(mix, noise=0.55, count=3000)
    found = scores(site, truth)
    assert choose_probe(site).name == "mix_corrected" and not site.is_biased
    assert found["plain"] - 0.04 < found["mix_corrected"] > found["centred"] + 0.03


@pytest.mark.parametrize("seed", range(5))
def test_self_training_keeps_a_rare_class_alive(seed):
    site, truth = gaussian_site((100, 10, 1), bias=0.2, count=1000, seed=seed)
    assert choose_probe(site).name == "self_trained" and scores(site, truth)["self_trained"] > 0.93


def test_a_confidence_set_on_some_images_is_the_chance_of_being_right_on_others():
    site, truth = gaussian_site(noise=0.6, count=6000)
    head = head_of(site, "plain").times(10)
    right = head.predict(site.features) == truth
    head = head.times(
        linear.logit_scale_for_confidence(head.logits(site.features[:2000]), right[:2000].mean())
    )
    confidences = head.probabilities(site.features[2000:]).max(1)
    for quarter in np.split(np.argsort(confidences), 4):
        assert confidences[quarter].mean() == pytest.approx(right[2000:][quarter].mean(), abs=0.05)


def test_labels_teach_what_no_source_could_and_cross_validation_does_not_flatter():
    site, _ = gaussian_site((1, 1), noise=0.4)
    hidden = (site.features[:, 12] > 0).astype(int)
    head = taught(site, dict(enumerate(hidden[:100])))
    assert (head.predict(site.features) == hidden)[100:].mean() > 0.7

    noise = dict(enumerate(np.random.default_rng(0).integers(0, 2, 20)))
    assert (taught(site, noise).predict(site.features[:20]) == list(noise.values())).mean() > 0.7
    assert np.mean([noise[row] == n for row, n in cross_validated(site, noise).items()]) < 0.7


def test_the_next_images_are_distinct_and_often_wrong():
    site, truth = gaussian_site(noise=0.4)
    wrong = (head := head_of(site, "plain")).predict(site.features) != truth
    rows = select_by_margin(site.features, head.probabilities(site.features), 15)
    assert len(set(rows)) == 15
    assert wrong[rows].mean() > 2 * wrong.mean()
