"""The methods that the papers compare with, against slow versions of their formulas."""

from itertools import product

import pytest
import torch

from msda_dist.cli import main
from msda_dist.methods import registry
from msda_dist.models.building import build_backbone
from msda_dist.models.layers import OuterProduct
from tests.jobs import advance, learner_for, logged, tiny, train
from tests.methods import slow

CASES = [
    "iwan entropy_weight=0.1",
    "mcd",
    "mme",
    "wbn",
    "simpal",
    "mdan sharpness=10",
    "mdan form=hard domain_weight=0.5",
    "darn",
    "darn sharpness=30",
    "mdmn",
    "dctn",
    "m3sda passes=separate",
    "m3sda_beta passes=separate",
    "dael threshold=0.18 passes=separate",
    "mfsan neck_width=8",
    "mfsan neck_width=8 discrepancy_on=heads",
    "ltc_msda sigma=0.6 entropy_limit=2.3 passes=separate scaling=means",
    "fixmatch threshold=0.15",
    "mcc",
    "shot",
    "cdan",
    "cdan entropy_weights=false",
]
PER_DOMAIN = ["m3sda", "m3sda_beta", "dael threshold=0.18", "ltc_msda sigma=0.6 entropy_limit=2.3"]
DOMAINS = {"every source": [0, 1, 2, 0, 0, 1, 0, 1], "a source missing": [0, 2, 2, 0, 0, 2, 0, 0]}
DEMO = "demo", "data.source_batch=8", "data.target_batch=5", "engine.device=cpu"


def demo_learner(case, *more):
    name, *options = case.split()
    options = [f"method.{each}" for each in (f"name={name}", *options)]
    return learner_for([*DEMO, "engine.precision=fp64", *options, *more])


def gradient(loss, module):
    parts = torch.autograd.grad(
        loss, list(module.parameters()), retain_graph=True, materialize_grads=True
    )
    return torch.cat([part.flatten() for part in parts])


def test_no_method_lacks_a_slow_version():
    elsewhere = {"source_only", "oracle", "dann", "cmss", "cmsda", "cmsda_plus"}
    elsewhere |= {"zero_shot", "trusted_names"}
    assert {case.split()[0] for case in CASES} == registry().keys() - elsewhere


@pytest.mark.parametrize(
    ("case", "domains"), [*product(CASES, DOMAINS), *product(PER_DOMAIN, ["as sampled"])]
)
def test_every_phase_has_the_formulas_value_and_gives_each_player_its_gradient(case, domains):
    learner = demo_learner(case)
    advance(learner, [0])
    method, batch = learner.method, learner.batch(210, learner.loader.load(1))
    if domains in DOMAINS:
        batch.source.domains.copy_(torch.tensor(DOMAINS[domains]))
    else:
        assert method.options.passes == "per_domain"
    if hasattr(method, "pseudo_labels"):
        labels, ranks = zip(*(found or (0, -1) for found in slow.PSEUDO_LABELS), strict=True)
        ranks = torch.tensor(ranks)
        method.pseudo_labels.replace(batch.target.ids, torch.tensor(labels), -ranks, ranks >= 0)

    expected = getattr(slow, method.name)(method, batch)
    for phase, (value, aims) in zip(method.phases(), expected, strict=True):
        ours = sum(phase.loss(batch).losses.values())
        torch.testing.assert_close(ours, value)
        for name, child in method.named_children():
            is_updated = phase.groups is None or method.group_of(name) in phase.groups
            if is_updated and list(child.parameters()):
                wanted = gradient(aims.get(name, value), child)
                torch.testing.assert_close(gradient(ours, child), wanted, msg=name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mcd", [["all", "heads", *["backbone"] * 4]] * 8),
        ("simpal", [["all"]] * 4 + [["all", "all"]] * 4),
        (
            "dctn",
            [["backbone heads"]] * 5
            + [["discriminator", "backbone"], ["backbone heads"], ["discriminator", "backbone"]],
        ),
    ],
)
def test_a_run_has_the_methods_stages_and_surveys(name, expected, monkeypatch):
    learner = demo_learner(name if name == "mcd" else f"{name} rounds=2", "train.steps=8")
    objective, surveyed = learner.objective, []
    monkeypatch.setattr(objective.method, "remember", lambda ids, _: surveyed.append((step, ids)))
    for step in range(8):
        groups = [objective.phases[n].groups or ["all"] for n in objective.phases_at(step / 8)]
        assert [" ".join(each) for each in groups] == expected[step]
        advance(learner, [step])
    everyone = [sample.id for sample in learner.loader.splits.target]
    wanted = [] if name == "mcd" else [(4, everyone), (6, everyone)]
    assert [(step, ids.tolist()) for step, ids in surveyed] == wanted


@pytest.mark.parametrize("name", ["simpal", "dctn", "shot"])
def test_the_guards_know_when_a_warm_start_ends(name):
    objective = demo_learner(f"{name} warm_start=0.25").objective
    first = next(n for n in range(8) if objective.phases_at(n / 8) != objective.phases_at(0))
    assert objective.method.adapts_from == first / 8 == 0.25


def test_a_survey_keeps_what_simpals_heads_agree_on_and_what_dctn_is_sure_of():
    images = torch.rand(60, 3, 16, 16, dtype=torch.float64, generator=torch.manual_seed(0))
    learner = demo_learner("simpal", "train.steps=60")
    advance(learner, range(20))
    method = learner.method.eval()
    heads = [slow.expert(method, k, method.neck(method.backbone(images))) for k in range(3)]
    found = method.survey(images)
    for row, logits in enumerate(zip(*heads, strict=True)):
        assert found["kept"][row] == (len({int(each.argmax()) for each in logits}) == 1)
        margin = slow.mean(each.sort()[0][-1] - each.sort()[0][-2] for each in logits)
        torch.testing.assert_close(found["confidences"][row], margin)
    assert 0 < found["kept"].sum() < 60

    method = demo_learner("dctn").method.eval()
    method.classifier.shares.copy_(torch.tensor([1, 2, 5]))
    method.classifier.heads.weight.data *= 2000
    features = method.backbone(images)
    mix = sum(s / 8 * slow.expert(method, k, features).softmax(1) for k, s in enumerate((1, 2, 5)))
    found = method.survey(images)
    torch.testing.assert_close((found["confidences"], found["labels"]), tuple(mix.max(1)))
    assert torch.equal(found["kept"], mix.amax(1) >= 0.9)


def test_shot_labels_each_image_by_the_nearest_centroid_twice_over():
    method, random = demo_learner("shot").method, torch.manual_seed(0)
    features = torch.nn.functional.normalize(torch.randn(40, 6, generator=random))
    members = torch.randn(40, 3, generator=random).softmax(1)
    ids = torch.arange(40) + demo_learner("shot").loader.splits.target.ids.start
    method.remember(ids, {"features": features, "probabilities": members})
    for _ in range(2):
        centroids = [
            sum(m[c] * f for m, f in zip(members, features, strict=True)) for c in range(3)
        ]
        labels = [
            max(range(3), key=lambda c: f @ centroids[c] / centroids[c].norm()) for f in features
        ]
        members = torch.eye(3)[labels]
    assert method.pseudo_labels(ids)[0].tolist() == labels


def test_dctn_gives_most_say_to_the_source_that_its_discriminator_does_worst_on():
    learner = demo_learner("dctn")
    method, batch = learner.method, learner.batch(0, learner.loader.load(0))
    batch.source.domains.copy_(torch.tensor(DOMAINS["a source missing"]))
    method.discriminator[2][4].bias.data += 3
    method.train_discriminators(batch)
    assert method.classifier.shares[2] > method.classifier.shares[1] == 1


def test_cdans_random_projection_keeps_the_inner_products_of_the_whole_product():
    torch.manual_seed(0)
    features, probabilities = torch.rand(6, 512), torch.randn(6, 31).mul(2).softmax(1)
    projected = torch.cat([OuterProduct(512, 31)(features, probabilities) for _ in range(50)], 1)
    whole = (features @ features.T) * (probabilities @ probabilities.T)
    assert projected.shape[1] == 50 * 1024
    torch.testing.assert_close(projected @ projected.T / 50, whole, rtol=0.1, atol=1)


def test_wbns_running_statistics_are_the_targets_alone():
    learner = demo_learner("wbn")
    method, batch = learner.method, learner.batch(0, learner.loader.load(0))
    stock = build_backbone("small_cnn", False, (16, 16)).double()
    stock.load_state_dict(method.backbone.state_dict())
    method.loss(batch)
    stock(batch.target.views["weak"].images)
    torch.testing.assert_close(method.backbone.state_dict(), stock.state_dict())


@pytest.mark.parametrize(
    ("backbone", "shape"),
    [("resnet10t", (512, 2, 2)), ("torchvision/resnet18", (512, 2, 2)), ("test_vit", (64, 1, 1))],
)
def test_an_unpooled_backbone_gives_the_map_whose_mean_its_features_were(backbone, shape):
    net, images = build_backbone(backbone, False, (64, 64)).eval(), torch.rand(2, 3, 64, 64)
    features = net(images)
    assert net.unpool() == shape
    torch.testing.assert_close(net.eval()(images).reshape(2, *shape).mean((2, 3)), features)


def test_a_phase_of_a_frozen_backbone_is_left_out(shards):
    train(tiny(shards, "method.name=mcd", "model.trainable_blocks=0"))
    assert {"loss/classification", "loss/heads"} == {k for k in logged()[-1] if "loss/" in k}


@pytest.mark.parametrize("name", [n for n, kind in registry().items() if kind.needs_domain_ids])
def test_a_method_that_compares_sources_refuses_a_single_one(shards, capsys, name):
    assert main(["train", *tiny(shards, f"method.name={name}", "data.sources=blue")]) == 2
    assert f"{name} compares source domains with each other" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("wbn model.norm=frozen", "wbn cannot run with model.norm=frozen, because"),
        ("wbn engine.activation_checkpointing=true", "checkpointing=true, because"),
        ("wbn model.backbone=test_vit model.pretrained=false", "test_vit has none"),
        ("mcd engine.strategy=deepspeed", "Set engine.strategy=ddp"),
        ("mdmn engine.strategy=deepspeed engine.zero_stage=3", "double backward"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(shards, capsys, words, expected):
    assert main(["train", *tiny(shards, *f"method.name={words}".split())]) == 2
    assert expected in capsys.readouterr().err
