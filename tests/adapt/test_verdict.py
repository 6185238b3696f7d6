from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from msda_dist.adapt.choosing import choose
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.judging import judge
from msda_dist.adapt.witnesses import Witnesses
from msda_dist.stages.linear_probe import PROBES
from tests.sites import gaussian_site, head_of


def evidence_of(site, source_only=None, adapted=None, recall=1.0):
    plain = head_of(site, "plain").predict(site.features)
    runs = {"source_only": source_only, "adapted": adapted}
    runs = {name: plain if own is None else own for name, own in runs.items()}
    return Evidence.with_new_probes(site, runs, np.full(site.sources.classes, recall))


def judged(evidence, prefers_run=False, decision=None):
    classes = "abcde"[: evidence.target.sources.classes]
    name, why = choose(evidence, classes, prefers_run, decision)
    site, predictions = evidence.target, evidence.predictions[name]
    logits = [head_of(site, n).logits(site.features) for n in ("plain", name) if n in PROBES]
    chances = Witnesses().chances(np.mean(logits, 0), predictions, np.arange(len(predictions)))
    return judge(evidence, classes, name, why, chances).to_json()


def kinds(verdict):
    return {each["kind"] for each in verdict["warnings"]}


@pytest.mark.parametrize(
    ("site", "verdict", "expected"),
    [
        ({}, "adapted", set()),
        ({"mix": (1, 1), "noise": 0.55}, "source_only", set()),
        ({"mix": (30, 1, 1)}, "uncertain", {"class_shares"}),
        ({"mix": (1, 39, 20, 20, 20)}, "uncertain", {"class_shares"}),
        ({"mix": (1, 1), "bias": 1.2, "noise": 0.55}, "uncertain", {"class_shares"}),
    ],
)
def test_the_verdict_and_a_range_that_holds_the_truth(site, verdict, expected):
    site, truth = gaussian_site(**site)
    found = judged(evidence := evidence_of(site))
    assert (found["verdict"], kinds(found) - {"low_estimate"}) == (verdict, expected)
    accuracy = (evidence.predictions[found["candidate"]] == truth).mean()
    assert found["estimate"]["low"] <= accuracy <= found["estimate"]["high"]
    reasons = " ".join(found["reasons"])
    assert ("mix has changed or the model is biased" in reasons) == bool(expected)
    assert ("Label the sample" in reasons) != ("near the sources'" in reasons)


def test_the_range_holds_the_truth_of_a_model_that_is_sure_and_biased():
    site, truth = gaussian_site((1, 1), noise=0.4)
    margins = np.diff(head_of(site, "plain").logits(site.features))[:, 0]
    predictions = (margins > np.quantile(margins, 0.95)).astype(int)
    evidence, sure = evidence_of(site, source_only=predictions), np.full(len(truth), 0.97)
    estimate = judge(evidence, "ab", "source_only", [], sure).estimate
    assert 0.4 < estimate.low <= (predictions == truth).mean() < 0.6


def test_a_target_of_other_things_and_a_model_that_has_not_learnt():
    site, _ = gaussian_site()
    strange = np.random.default_rng(0).normal(size=site.features.shape).astype(np.float32)
    strange[:, :3] = 0
    strange[:, 15] += 20
    site.sources.features[:, 15] = 0
    assert "unfamiliar" in kinds(judged(evidence_of(replace(site, features=strange))))
    found = judged(evidence_of(site, recall=0.4))
    assert (kinds(found), found["estimate"]["low"]) == ({"undertrained"}, 0)


def test_a_fine_tuned_run_is_chosen_unless_it_shows_harm():
    site, truth = gaussian_site()
    noisy = np.where(np.arange(600) % 7 == 0, 0, truth)
    assert judged(evidence_of(site, noisy, truth), True)["verdict"] == "adapted"
    for adapted, kind in (0 * truth, "collapse"), (truth.clip(max=1), "negative_transfer"):
        found = judged(evidence_of(site, truth, adapted), True)
        assert found["verdict"] == "source_only" and kind in kinds(found)
    assert judged(evidence_of(site, 0 * truth, 0 * truth), True)["verdict"] == "uncertain"

    site, truth = gaussian_site((100, 1))
    evened = np.where(np.arange(600) % 7 == 0, 1, truth)
    assert judged(evidence_of(site, truth, evened), True)["candidate"] == "source_only"


@pytest.mark.parametrize(
    ("mix", "expected"),
    [((1, 1, 0, 0, 0), "source_only"), ((1, 1, 1, 1, 0), "source_only"), ((1,) * 5, "adapted")],
)
def test_without_sources_the_given_model_stays_if_adapting_fills_absent_classes(mix, expected):
    site, truth = gaussian_site(mix, noise=0.45)
    given = head_of(site, "plain").predict(site.features)
    evened = np.where((np.arange(600) % 8 == 0) & (mix[4] == 0), 4, truth)
    evidence = replace(evidence_of(site, given, evened), is_source_free=True)
    assert judged(evidence, True)["candidate"] == expected


def test_a_source_of_one_image_changes_no_others_resemblance():
    two, three = (evidence_of(gaussian_site(sizes=s)[0]) for s in [(300, 300), (300, 300, 1)])
    assert two.resemblance[1] > 0.65
    np.testing.assert_allclose(three.resemblance, [*two.resemblance, 0], atol=0.05)
    assert three.familiarity == pytest.approx(two.familiarity, abs=0.03)


def test_what_did_harm_in_the_trials_is_not_exported():
    evidence = evidence_of(gaussian_site()[0])
    assert judged(evidence)["candidate"] == "self_trained"
    decision = SimpleNamespace(harmful_probes=["self_trained"], adapts=False)
    assert judged(evidence, decision=decision)["candidate"] == "plain"
    assert judged(evidence, True, decision)["candidate"] == "source_only"


def test_a_probe_that_helped_in_the_trials_replaces_only_the_plain_one():
    decision = SimpleNamespace(harmful_probes=[], helpful_probe="centred")
    for site, without, with_it in (
        ({"mix": (1, 1), "noise": 0.55}, "plain", "centred"),
        ({}, "self_trained", "self_trained"),
    ):
        evidence = evidence_of(gaussian_site(**site)[0])
        assert [judged(evidence, decision=d)["candidate"] for d in (None, decision)] == [
            without,
            with_it,
        ]


def test_overlapping_classes_get_an_estimate_near_the_truth_and_are_not_ready():
    site, truth = gaussian_site((1, 1), noise=1.2, count=3000)
    found = judged(evidence := evidence_of(site))
    accuracy = (evidence.predictions[found["candidate"]] == truth).mean()
    assert accuracy < 0.75 and found["estimate"]["accuracy"] == pytest.approx(accuracy, abs=0.05)
    assert found["status"] == "needs_labels" and "low_estimate" in kinds(found)
