"""Each method's loss and gradients, against the formulas applied to its own networks."""

import math

import pytest
import torch

from tests import formulas
from tests.jobs import batch_of, learner_for, tiny

PROGRESS = 0.2
LAMBDA = 2 / (1 + math.exp(-10 * PROGRESS)) - 1


def method_and_batch(shards, *words):
    learner = learner_for(tiny(shards, "engine.precision=fp64", *words))
    method, loader = learner.method, learner.loader
    if hasattr(method, "manager"):
        torch.nn.init.normal_(method.manager.head.weight, std=0.1)
    return method, batch_of(loader, 0, PROGRESS, torch.float64)


def gradient(loss, module):
    parts = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
    return torch.cat([part.flatten() for part in parts])


def adversarial_terms(method, batch, shared=False):
    """Cross-entropy, and the domain loss with and without the manager's weights."""
    x_s, x_t = batch.source.views["weak"].images, batch.target.views["weak"].images
    if shared:
        h_s, h_t = method.backbone(torch.cat([x_s, x_t])).split([len(x_s), len(x_t)])
    else:
        h_s, h_t = method.backbone(x_s), method.backbone(x_t)
    ones = [1] * len(x_s)
    w = formulas.weights(method.manager(x_s)) if hasattr(method, "manager") else ones
    d = method.discriminator(h_s), method.discriminator(h_t)
    labelled = formulas.mean(
        map(formulas.cross_entropy, method.classifier(h_s), batch.source.labels)
    )
    return labelled, formulas.domain_loss(*d, w), formulas.domain_loss(*d, ones)


@pytest.mark.parametrize(
    "words",
    [
        ["method.name=dann"],
        ["method.name=dann", "method.passes=shared"],
        ["method.name=cmss"],
        ["method.name=cmss", "method.manager_reversal=lambda"],
        ["method.name=cmss", "method.score_bound=null", "method.manager_image_size=8"],
        ["method.name=cmss", "method.discriminator_loss=unweighted"],
    ],
    ids=" ".join,
)
def test_each_player_of_the_adversarial_game_gets_its_own_gradient(shards, words):
    scales = "method.adversarial_weight=0.7", "method.domain_weight=0.5"
    method, batch = method_and_batch(shards, *words, *scales)
    ours = sum(method.loss(batch).losses.values())
    labelled, weighted, plain = adversarial_terms(method, batch, "shared" in words[-1])
    judged = plain if "unweighted" in words[-1] else weighted
    torch.testing.assert_close(ours, labelled + 0.5 * judged)
    objectives = {
        "classifier": labelled,
        "discriminator": 0.5 * judged,
        "backbone": labelled - 0.7 * LAMBDA * 0.5 * weighted,
        "manager": -(0.7 * LAMBDA if "lambda" in words[-1] else 1) * 0.5 * weighted,
    }
    for name, module in method.named_children():
        torch.testing.assert_close(gradient(ours, module), gradient(objectives[name], module))


@pytest.mark.parametrize("judged_by", ["weighted", "unweighted"])
def test_cmss_in_turn_gives_each_player_its_line_of_algorithm_1(shards, judged_by):
    words = "method.name=cmss", "run.as_in=cmss", f"method.discriminator_loss={judged_by}"
    method, batch = method_and_batch(shards, *words)
    labelled, weighted, plain = adversarial_terms(method, batch)
    turns = [
        (method.manager, -LAMBDA * weighted),
        (method.discriminator, LAMBDA * (weighted if judged_by == "weighted" else plain)),
        (method.backbone, labelled - LAMBDA * weighted),
    ]
    phases = method.phases()
    assert [phase.groups[0] for phase in phases] == ["manager", "discriminator", "backbone"]
    for phase, (player, objective) in zip(phases, turns, strict=True):
        ours = sum(phase.loss(batch).losses.values())
        torch.testing.assert_close(gradient(ours, player), gradient(objective, player))


@pytest.mark.parametrize(
    ("name", "player", "direction"),
    [
        ("dann", "discriminator", -1),
        ("dann", "backbone", 1),
        ("cmss", "discriminator", -1),
        ("cmss", "backbone", 1),
        ("cmss", "manager", 1),
    ],
)
def test_a_small_step_of_one_player_moves_the_domain_loss_its_way(shards, name, player, direction):
    method, batch = method_and_batch(shards, f"method.name={name}")
    before = method.loss(batch).losses["domain"]
    before.backward()
    torch.optim.SGD(getattr(method, player).parameters(), lr=1e-3).step()
    assert (method.loss(batch).losses["domain"] - before).sign() == direction


def test_cmss_reports_its_weights(shards):
    method, batch = method_and_batch(shards, "method.name=cmss")
    w = torch.stack(formulas.weights(method.manager(batch.source.views["weak"].images)))
    expected = {
        "weights/variance": w.var(correction=0),
        "weights/effective_size": w.sum() ** 2 / (w**2).sum(),
        "weights/mean/blue": w[batch.source.domains == 0].mean(),
        "weights/mean/green": w[batch.source.domains == 1].mean(),
    }
    statistics = method.loss(batch).statistics
    torch.testing.assert_close({name: statistics[name] for name in expected}, expected)


@pytest.mark.parametrize(
    "option", ["mix=mixup", "mix=cutmix", "mix=none", "classify_on=projection"]
)
def test_cmsda_is_the_sum_of_its_three_terms(shards, option):
    weights = "method.contrastive_weight=0.3", "method.consistency_weight=2"
    method, batch = method_and_batch(shards, *weights, "method.threshold=0.35", f"method.{option}")
    source, target = batch.source, batch.target
    views = source.views["strong"], target.views["strong"], target.views["weak"]
    h = [method.backbone(view.images) for view in views]
    logits = [method.classifier(method.projection(x) if "projection" in option else x) for x in h]
    labels = source.labels, source.partner_labels, source.shares
    unsupervised = formulas.consistency(logits[1], logits[2], 0.35)
    expected = (
        formulas.mixed_cross_entropy(logits[0], *labels)
        + 0.3 * formulas.interpolated_contrastive(method.projection(h[0]), *labels, 0.1)
        + 2 * unsupervised
    )
    ours = sum(method.loss(batch).losses.values())
    assert unsupervised > 0
    assert (source.shares == 1).all() == (option == "mix=none")
    torch.testing.assert_close(
        (ours, gradient(ours, method)), (expected, gradient(expected, method))
    )


@pytest.mark.parametrize(
    ("words", "passes"),
    [
        (["method.name=source_only"], [12]),
        (["method.name=cmsda"], [12, 6, 6]),
        (["method.name=cmsda", "method.passes=shared"], [18, 6]),
        (["method.name=cmsda", "method.consistency_weight=0", "method.contrastive_weight=0"], [12]),
    ],
)
def test_the_backbone_sees_the_stated_passes(shards, words, passes):
    method, batch = method_and_batch(shards, *words)
    seen = []
    method.backbone.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    method.loss(batch)
    assert seen == passes


@pytest.mark.parametrize("dominant", ["own", "either"])
def test_cmsda_counts_only_positives_that_another_image_dominates(shards, dominant):
    method, batch = method_and_batch(shards, f"method.dominant={dominant}", "data.source_batch=200")
    source = batch.source
    source.labels.copy_(torch.arange(200) // 4 * 4 + torch.tensor([0, 1, 0, 3]).repeat(50))
    source.partner_labels.copy_(source.labels.roll(-1))
    method.classifier = torch.nn.Linear(method.backbone.width, 200).double()
    images = [(row + (share < 0.5)) % 200 for row, share in enumerate(source.shares.tolist())]
    assert (len(set(images)) == 200) == (dominant == "own")
    labels = source.labels.tolist()
    true = [any(j != i and labels[j] == labels[i] for j in images) for i in images]
    assert method.loss(batch).statistics["share_with_positive"] == pytest.approx(sum(true) / 200)
