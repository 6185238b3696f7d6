import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from msda_dist import losses
from tests import formulas

cases = given(rows=st.integers(1, 9), classes=st.integers(2, 12), seed=st.integers(0, 10**6))


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64).mul(2).requires_grad_()


def mixed_labels(rows, classes):
    return *torch.randint(classes, (2, rows)), torch.rand(rows, dtype=torch.float64)


def assert_same_value_and_gradient(ours, slow, *inputs):
    torch.testing.assert_close(ours, slow, rtol=1e-9, atol=1e-9)
    gradients = [torch.autograd.grad(each, inputs, retain_graph=True) for each in (ours, slow)]
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-9)


@cases
def test_mixed_cross_entropy_follows_its_formula(rows, classes, seed):
    torch.manual_seed(seed)
    arguments = normal(rows, classes), *mixed_labels(rows, classes)
    ours, slow = losses.mixed_cross_entropy(*arguments), formulas.mixed_cross_entropy(*arguments)
    assert_same_value_and_gradient(ours, slow, arguments[0])


@cases
def test_the_contrastive_loss_follows_its_formula_with_or_without_positives(rows, classes, seed):
    torch.manual_seed(seed)
    raw = normal(rows, 5)
    arguments = F.normalize(raw), *mixed_labels(rows, classes), 0.1
    ours, _ = losses.interpolated_contrastive(*arguments)
    assert_same_value_and_gradient(ours, formulas.interpolated_contrastive(*arguments), raw)


@cases
def test_consistency_follows_its_formula_and_spares_the_weak_view(rows, classes, seed):
    torch.manual_seed(seed)
    strong, weak = normal(rows, classes), normal(rows, classes)
    ours, _ = losses.confident_consistency(strong, weak, 0.7)
    assert_same_value_and_gradient(ours, formulas.consistency(strong, weak, 0.7), strong)
    assert torch.autograd.grad(ours, weak, allow_unused=True) == (None,)


def test_a_confidence_equal_to_the_threshold_does_not_count():
    weak = torch.tensor([[0.0, 0.0], [9.0, 0.0]])
    loss, share = losses.confident_consistency(torch.zeros(2, 2), weak, 0.5)
    assert (loss.item(), share.item()) == pytest.approx((math.log(2) / 2, 0.5))


@cases
def test_the_weighted_domain_loss_follows_its_formula(rows, classes, seed):
    torch.manual_seed(seed)
    source, target, scores = normal(rows), normal(classes), normal(rows)
    ours = losses.domain_loss(source, target, losses.source_weights(scores))
    slow = formulas.domain_loss(source, target, formulas.weights(scores))
    assert_same_value_and_gradient(ours, slow, source, target, scores)


def test_a_reversal_keeps_the_value_and_turns_the_gradient():
    values = normal(4)
    turned = losses.reverse_gradient(values, 0.3)
    assert torch.equal(turned, values)
    assert torch.autograd.grad(turned.sum(), values)[0].tolist() == [-0.3] * 4


def test_the_ramp_is_a_tanh():
    progress = torch.linspace(0, 1, 9)
    torch.testing.assert_close(losses.adversarial_ramp(progress), torch.tanh(5 * progress))


def test_losses_are_finite_fp32_for_extreme_half_precision_inputs():
    logits = torch.tensor([[6e4, -6e4], [-6e4, 6e4]], dtype=torch.float16)
    labels = torch.tensor([1, 1]), torch.tensor([0, 1]), torch.tensor([0.7, 1.0])
    values = [
        losses.mixed_cross_entropy(logits, *labels),
        losses.confident_consistency(logits, -logits, 0.9)[0],
        losses.interpolated_contrastive(torch.eye(2).half(), *labels, 1e-5)[0],
        losses.domain_loss(*logits, losses.source_weights(logits[0])),
    ]
    assert all(value.dtype == torch.float32 and value.isfinite() for value in values)
