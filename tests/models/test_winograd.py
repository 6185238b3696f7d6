"""Against torch's own convolution."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from msda_dist.models import onednn, winograd
from msda_dist.models.patch_conv import PatchConv2d
from msda_dist.models.winograd import WinogradConv2d, use_winograd
from tests.jobs import learner_for, tiny


def worst_error(layer, ours, maps):
    def outcome(run):
        outputs = run(maps)
        weights = torch.arange(outputs.numel()).view(outputs.shape).sin()
        return outputs, *torch.autograd.grad((outputs * weights).sum(), [maps, run.weight])

    pairs = zip(outcome(ours), outcome(layer), strict=True)
    return max((one - other).norm() / other.norm() for one, other in pairs)


@given(st.integers(1, 28), st.integers(1, 28), st.booleans())
def test_it_is_a_convolution_on_maps_of_any_shape(height, width, channels_last):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(3, 5, 3, padding=1, bias=False), torch.randn(8, 3, height, width)
    if channels_last:
        layer, maps = (each.to(memory_format=torch.channels_last) for each in (layer, maps))
    ours = WinogradConv2d(3, 5, 3, padding=1, bias=False)
    ours.weight = layer.weight
    assert 0 < worst_error(layer, ours, maps.requires_grad_()) < 3e-5


@given(st.integers(1, 4), st.integers(1, 4))
def test_a_product_of_patches_is_a_convolution(height, width):
    layer, ours = nn.Conv2d(3, 5, 3, padding=1, bias=False), PatchConv2d(3, 5, 3, bias=False)
    ours.weight = layer.weight
    assert worst_error(layer, ours, torch.randn(2, 3, height, width, requires_grad=True)) < 1e-5


@torch.no_grad()
def test_onednns_linear_is_torchs():
    layers = nn.Sequential(nn.Linear(7, 5), nn.Linear(5, 3, bias=False))
    inputs = torch.randn(4, 7, 6).mT
    with mock.patch.object(onednn, "linear", wraps=onednn.linear) as linear, onednn.OneDnnLinear():
        ours = layers(inputs)
    torch.testing.assert_close(ours, layers(inputs))
    assert linear.call_count == 2


@pytest.mark.parametrize("with_gradient", [False, True])
def test_linear_layers_that_onednn_cannot_run_stay_torchs(with_gradient, monkeypatch):
    monkeypatch.setattr(onednn, "beats_mkl", lambda: True)
    rows, weight = torch.randn(4, 7), torch.randn(5, 7, requires_grad=True)
    cases = (rows, weight), (rows.double(), weight.double()), (rows[0], weight), (rows, weight[0])
    for inputs, weights in cases:
        with torch.set_grad_enabled(with_gradient), onednn.fastest_linear_layers(rows):
            ours = nn.functional.linear(inputs, weights)
        torch.testing.assert_close(ours, inputs @ weights.t())
        assert ours.requires_grad == with_gradient


def test_it_compiles():
    layer = nn.Conv2d(512, 512, 3, padding=1, bias=False)
    use_winograd(ours := copy.deepcopy(layer))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert 0 < worst_error(layer, compiled, torch.randn(8, 512, 6, 3, requires_grad=True)) < 3e-5


@pytest.mark.parametrize(
    ("precision", "slow_mkl", "counts"),
    [
        ("fp32", False, [9, 0]),
        ("fp32", True, [3, 0]),
        ("bf16", True, [0, 6]),
        ("fp64", True, [0, 0]),
    ],
)
def test_a_resnet_uses_them_in_its_last_stages(shards, monkeypatch, precision, slow_mkl, counts):
    monkeypatch.setattr(winograd, "beats_mkl", lambda: slow_mkl)
    words = "model.backbone=resnet18", "model.pretrained=false", f"engine.precision={precision}"
    kinds = [type(each) for each in learner_for(tiny(shards, *words)).objective.modules()]
    assert [kinds.count(WinogradConv2d), kinds.count(PatchConv2d)] == counts
