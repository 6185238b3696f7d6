"""The budget, the rules that read the trials, and the witnesses."""

import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.metrics import balanced_accuracy_score

from msda_dist.adapt import machine, networks
from msda_dist.adapt.budget import Budget, make_budget
from msda_dist.adapt.decision import final_plan
from msda_dist.adapt.networks import Network, Speed
from msda_dist.adapt.planning import Plan
from msda_dist.adapt.rehearsal import paired_gain, rehearse
from msda_dist.adapt.trials import Logits
from msda_dist.adapt.witnesses import Witnesses
from msda_dist.config.recipe_files import read_recipe
from msda_dist.data.store import open_store
from msda_dist.errors import Failure
from msda_dist.features.symmetry import has_orientation
from msda_dist.stages.linear_probe import PROBES

FROZEN = Network(
    name="frozen",
    recipe=read_recipe("pacs-dinov2"),
    is_frozen=True,
    sizes=[56, 84, 112, 168, 224],
    measured_size=112,
    speed=Speed(step_seconds=0.025, image_seconds=0.05),
)
TRAINED = Network(
    name="net",
    recipe=read_recipe("fine-tune"),
    is_frozen=False,
    sizes=[64, 96, 128],
    measured_size=64,
    speed=Speed(step_seconds=0.4, image_seconds=0.004),
)


def larger_at(image_seconds):
    speed = Speed(step_seconds=0.025, image_seconds=image_seconds)
    own = {"name": "large", "sizes": [224], "measured_size": 224, "speed": speed}
    return FROZEN.model_copy(update=own)


def budget_of(seconds=900, images=2000, larger=()):
    counts = {"classes": 2, "source_images": images, "target_images": images // 4}
    offered = [FROZEN, *larger, TRAINED]
    return Budget(seconds=seconds, networks=offered, ranks=1, given_steps=None, **counts)


@given(st.integers(600, 20_000), st.integers(100, 5000), st.sampled_from([0.1, 0.35, 0.6]))
def test_the_trials_and_the_final_runs_fit_the_budget_and_more_time_buys_no_less(
    seconds, images, share
):
    budget = budget_of(seconds, images)
    trials = [
        budget.frozen_trial(FROZEN),
        budget.first_trial(TRAINED),
        budget.second_trial(TRAINED),
    ]
    left = seconds - sum(trial.seconds for trial in trials)
    further = budget.further_trials(TRAINED, 2, 2)
    for network, spent in (FROZEN, 0), (TRAINED, further.seconds if further else 0):
        runs, longer = (budget.final_runs(network, n * (left - spent), share) for n in (1, 2))
        assert 0 < runs.seconds <= 1.001 * (left - spent)
        assert (longer.size, longer.source_only_steps) >= (runs.size, runs.source_only_steps)


def planned(shards, overrides, gentle=False, minutes=1, say=print):
    fixed = {"data.root": str(shards), "data.target": "red"}
    return make_budget(open_store(str(shards)), fixed, overrides, gentle, minutes, say=say)


def test_a_machine_is_measured_once_and_waiting_does_not_count(shards, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    features_of, frozen = machine.features_of, {"model.backbone": "small_cnn", "model.frozen": True}
    monkeypatch.setattr(machine, "features_of", lambda *a: time.sleep(0.4) or features_of(*a))
    first = planned(shards, frozen)
    assert first.networks[0].speed.image_seconds < 0.4 / 8 / 2
    monkeypatch.setattr(machine, "features_of", None)
    assert planned(shards, frozen) == first


@pytest.mark.parametrize(
    ("overrides", "unreachable", "expected"),
    [
        ({}, "none", ["dinov2", "resnet18", "small_cnn"]),
        ({}, "/", ["small_cnn"]),
        ({"model.frozen": True}, "none", ["dinov2"]),
        ({"model.trainable_blocks": 2}, "none", ["resnet18"]),
        ({"model.backbone": "timm/resnet50.a1_in1k"}, "none", ["resnet50_a1_in1k"]),
    ],
)
def test_keys_narrow_the_networks_and_weights_out_of_reach_leave_the_rest(
    shards, monkeypatch, overrides, unreachable, expected
):
    def speed_of(config):
        if unreachable in config.model.backbone:
            raise Failure("offline")
        return TRAINED.speed

    monkeypatch.setattr(networks, "speed_of", speed_of)
    said = []
    budget = planned(shards, overrides, say=said.append)
    assert [network.name for network in budget.networks] == expected
    assert len(said) == (2 if unreachable == "/" else 0)


@pytest.mark.parametrize(("share", "is_offered"), [(0.8, True), (0.85, False)])
def test_siglip_is_offered_if_its_pass_fits_beside_the_first_trials(
    shards, monkeypatch, share, is_offered
):
    monkeypatch.setattr(networks, "speed_of", lambda config: FROZEN.speed)
    monkeypatch.setattr(networks, "_MAX_SIDE_FROM_SCRATCH", 0)
    monkeypatch.setattr(networks.vision_language, "is_installed", lambda: True)
    first = planned(shards, {})
    images = first.source_images + first.target_images
    its_pass = 3.2 * images * first.networks[0].image_seconds(224)
    budget = planned(shards, {}, minutes=first.minutes_for(its_pass / share))
    assert [network.name for network in budget.first_networks] == ["dinov2", "resnet18"]
    assert bool(budget.larger_backbone) == is_offered


def drawn(shape, seed, count=40):
    """Shapes at random places and sizes, on noise."""
    random, images = np.random.default_rng(seed), []
    for _ in range(count):
        image = Image.new("RGB", (256, 256))  # Large, so that rounding gives it no direction.
        corners = 128 + random.uniform(-32, 32, 2) + random.uniform(48, 88) * np.array(shape)
        ImageDraw.Draw(image).polygon(corners.flatten().tolist(), "grey")
        images.append(np.asarray(image.reduce(8)) + random.integers(0, 40, (32, 32, 3), np.uint8))
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


LEFT, UP = [(-1, 0), (1, -1), (1, 1)], [(0, -1), (-1, 1), (1, 1)]
SQUARE = [(-1, -1), (1, -1), (1, 1), (-1, 1)]


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([SQUARE] * 3, (False, False)),
        ([UP, SQUARE], (False, True)),
        ([SQUARE] * 9 + [LEFT], (True, True)),
    ],
)
def test_one_class_with_a_direction_rules_out_flips_or_turns(shapes, expected):
    images, labels = (
        torch.cat(list(map(drawn, shapes, range(10)))),
        np.arange(len(shapes)).repeat(40),
    )
    changes = images.flip(3), images.rot90(1, (2, 3))
    assert tuple(has_orientation(images, changed, labels) for changed in changes) == expected
    assert has_orientation(images[:5], images[:5].flip(3), labels[:5])


def test_a_paired_gain_and_its_error_are_those_of_resampling_groups():
    random = np.random.default_rng(0)
    labels, groups = (random.random(1200) < 0.25).astype(int), np.arange(1200) // 20
    one = np.where(random.random(1200) < random.uniform(0.5, 1, 60)[groups], labels, 1 - labels)
    other = np.where(random.random(1200) < 0.7, labels, 1 - labels)

    def gain(rows):
        first, second = (balanced_accuracy_score(labels[rows], p[rows]) for p in (one, other))
        return first - second

    draws = [(20 * random.integers(60, size=(60, 1)) + range(20)).ravel() for _ in range(200)]
    expected = gain(np.arange(1200)), np.std(list(map(gain, draws)))
    assert paired_gain(one, other, labels, groups) == pytest.approx(expected, rel=0.2)


class ScriptedTrials:
    """Each trial is a calibrated classifier of two classes, with a given distance between them."""

    held_out_source, held_out, validation = "paris", "held_out", "validation"
    target = SimpleNamespace(sample_ids=lambda: np.arange(2000))
    splits = SimpleNamespace(classes=("a", "b"), target=target)
    truth = np.arange(2000) % 2

    def __init__(self, distances, gentle=False, larger=()):
        self.distances, self.budget, self.plans = distances, budget_of(larger=larger), {}
        plan = Plan(TRAINED.recipe, {})
        self.setup = SimpleNamespace(
            plan=plan,
            names_a_method=False,
            stored=SimpleNamespace(options=SimpleNamespace(gentle=gentle)),
            config=lambda run: plan.config(run, {"data.root": "any"}),
        )

    def labels(self, images):
        return self.truth

    def groups(self, images):
        return np.arange(2000)

    def symmetries(self):
        return True, False

    def logits(self, name):
        """A network's trials have the same noise. A name that is not listed is as its network."""
        network = name.partition("-")[0]
        distances = np.broadcast_to(self.distances.get(name, self.distances[network]), 3)
        noise = np.random.default_rng(len(network)).normal(size=(3, 2000))
        values = distances[0] * (noise + distances[:, None] * (self.truth - 0.5))
        return Logits(*np.stack([-values / 2, values / 2], -1))

    def frozen(self, network, length):
        return {name: self.logits(f"{network.name}-{name}") for name in PROBES}, "centred"

    def trained(self, name, plan, run, length, start):
        self.plans[name] = plan.config(run, {"data.root": "any"})
        return self.logits(name)


def decided(distances, **more):
    return rehearse(trials := ScriptedTrials(distances, **more), lambda text: None)[0], trials


@pytest.mark.parametrize(
    ("distances", "winner", "trained"),
    [
        ({"frozen": 3, "net": 2}, "frozen", 1),
        ({"frozen": 2, "net": 3}, "net", 5),
        ({"frozen": 3, "net": (4, 4, 0.2)}, "frozen", 1),  # It is lost on the target.
        ({"frozen": 2, "frozen-centred": 4, "net": 2.5}, "frozen", 1),
        ({"frozen": 2, "frozen-self_trained": 4, "net": 2.5}, "net", 5),  # `auto` does not take it.
        ({"frozen": 1, "net": 0.95}, "net", 5),  # Frozen features miss the classes.
        ({"frozen": 1, "net": 0.2, "net-again": 1.2}, "net", 6),
        ({"frozen": 1, "net": 0.2}, "frozen", 2),
        ({"frozen": 1.5, "net": (1.45, 1.5, 0)}, "frozen", 1),
        ({"frozen": (1.5, 1.5, 0), "net": (1.45, 1.5, 0)}, "net", 5),  # Both are lost there.
    ],
)
def test_the_winner(distances, winner, trained):
    decision, trials = decided(distances)
    assert (decision.network, len(trials.plans)) == (winner, trained)
    assert sum(trial.is_chosen for trial in decision.rehearsal.trials) == 1


@pytest.mark.parametrize(
    ("distances", "image_seconds", "winner", "is_tried"),
    [
        ({"frozen": 3, "large": 4, "net": 2}, 0.25, "large", True),
        ({"frozen": 6, "large": 5.9, "net": 2}, 0.25, "large", True),  # Both are nearly perfect.
        ({"frozen": 3, "large": 2, "net": 2}, 0.25, "frozen", True),
        ({"frozen": 3, "large": 2, "large-self_trained": 4, "net": 2}, 0.25, "large", True),
        ({"frozen": 3, "large": 4, "net": 2}, 0.35, "frozen", False),  # It would overrun.
        ({"frozen": 2, "large": 4, "net": 3}, 0.25, "net", False),  # Fine-tuning needs the time.
        ({"frozen": 2, "large": 4, "net": 3}, 0.02, "large", True),
        ({"frozen": 2, "large": 2.5, "net": 3}, 0.02, "net", True),
    ],
)
def test_a_larger_backbone_gets_the_time_that_a_frozen_winner_leaves(
    distances, image_seconds, winner, is_tried
):
    decision, trials = decided(distances, larger=[larger_at(image_seconds)])
    assert decision.network == winner
    assert ("large" in [trial.name for trial in decision.rehearsal.trials]) == is_tried
    budget = trials.budget
    plan, left = final_plan(
        trials.setup.plan, budget, budget.network(winner), decision, decision.seconds
    )
    assert decision.seconds + left <= 1.001 * budget.seconds
    if winner == "large":
        assert decision.seconds > 2500 * image_seconds and left == 2 * 600 * 0.025
    elif not is_tried or winner == "frozen":  # Its offer costs the others nothing.
        alone, without = decided(distances)
        network = without.budget.network(winner)
        assert budget.trial_images == without.budget.trial_images
        assert plan == final_plan(trials.setup.plan, budget_of(), network, alone, alone.seconds)[0]


@pytest.mark.parametrize("harmful", [None, "colour", "fourier", "adapted"])
def test_only_what_does_no_harm_reaches_the_final_runs(harmful):
    losers = {f"net-{harmful}": 2} | ({"net-fourier": 2} if harmful == "adapted" else {})
    decision, trials = decided({"frozen": 1.5, "net": 3, **losers})
    plan, _ = final_plan(trials.setup.plan, trials.budget, TRAINED, decision, decision.seconds)
    config = plan.config("adapted", {"data.root": "any"})
    assert (config.augment.flip, config.augment.turns) == (True, False)
    assert ("invert" in config.augment.operations) == (harmful != "colour")
    assert config.method.fourier == (harmful != "fourier")
    assert decision.adapts == (harmful != "adapted")
    assert "invert" not in trials.plans["net-longer"].augment.operations


def test_gentle_tries_no_colour_and_a_probe_that_does_harm_is_noted():
    assert list(decided({"frozen": 1.5, "net": 3}, gentle=True)[1].plans) == [
        *("net", "net-longer", "net-adapted")
    ]
    assert decided({"frozen": 3, "frozen-centred": 2, "net": 1})[0].harmful_probes == ["centred"]


def test_only_a_clear_lead_on_another_site_makes_a_probe_helpful():
    leads = {"frozen": 2, "frozen-centred": 3, "frozen-self_trained": 4, "net": 1}
    assert decided(leads)[0].helpful_probe == "self_trained"
    assert decided({"frozen": 2, "frozen-centred": 2.01, "net": 1})[0].helpful_probe is None
    (one_site := ScriptedTrials(leads)).held_out_source = None
    assert rehearse(one_site, lambda text: None)[0].helpful_probe is None


@pytest.mark.parametrize(("distance", "shown"), [(4, "frozen-centred"), (1, "frozen")])
def test_the_chosen_trial_and_its_recalls_are_of_the_probe_that_would_be_exported(distance, shown):
    rehearsal = decided({"frozen": 3, "frozen-centred": distance, "net": 1})[0].rehearsal
    (chosen,) = (trial for trial in rehearsal.trials if trial.is_chosen)
    recalls = [recall.value for recall in rehearsal.recall.values()]
    assert chosen.name == shown and np.mean(recalls) == pytest.approx(
        chosen.balanced_accuracy.value
    )


@pytest.mark.parametrize(
    ("distances", "exported", "shown"),
    [
        ({"frozen": 3, "frozen-centred": 4, "net": 1}, "plain", "frozen"),
        ({"frozen": 3, "frozen-self_trained": 2, "net": 1}, "self_trained", "frozen-self_trained"),
        ({"frozen": 1.5, "net": 3, "net-colour": 2}, "source_only", "net-longer"),
        ({"frozen": 1.5, "net": 3}, "adapted", "net-fourier"),
    ],
)
def test_the_chosen_trial_follows_what_the_target_leads_to_export(distances, exported, shown):
    rehearsal = decided(distances)[0].rehearsal_of(exported)
    (chosen,) = (trial for trial in rehearsal.trials if trial.is_chosen)
    assert chosen.name == shown
    recalls = [recall.value for recall in rehearsal.recall.values()]
    assert np.mean(recalls) == pytest.approx(chosen.balanced_accuracy.value)


def test_an_independent_network_sees_mistakes_that_the_models_own_confidence_hides():
    trials = ScriptedTrials({"frozen": 3, "net": 3})
    winner, other = map(trials.logits, ("frozen", "net"))
    witnesses, rows = Witnesses.fit(trials, winner, [other]), np.arange(2000)
    witnesses.write(Path())
    for wrong in 0, 500:  # On so many target images the winner is as sure, and wrong.
        logits = np.where(rows[:, None] < wrong, -winner.target, winner.target)
        accuracy = (logits.argmax(1) == trials.truth).mean()
        alone, pooled = (
            each.chances(logits, logits.argmax(1), rows).mean()
            for each in (Witnesses(), Witnesses.stored(Path()))
        )
        assert alone == pytest.approx(0.93, abs=0.02)
        assert pooled == pytest.approx(accuracy + wrong / 2000 / 2, abs=0.03)


def test_a_network_that_is_too_sure_at_an_unseen_site_makes_the_model_less_sure():
    trials = ScriptedTrials({"net": 3})
    honest = trials.logits("net")
    too_sure = honest._replace(held_out=2 * honest.held_out)
    cautions = [Witnesses.fit(trials, logits, []).caution for logits in (honest, too_sure)]
    assert cautions == pytest.approx([1, 0.5], abs=0.08)
