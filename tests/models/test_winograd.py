"""Against torch's own convolution."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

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


def test_it_compiles():
    layer = nn.Conv2d(128, 128, 3, padding=1, bias=False)
    use_winograd(ours := copy.deepcopy(layer))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert 0 < worst_error(layer, compiled, torch.randn(8, 128, 6, 3, requires_grad=True)) < 3e-5


@pytest.mark.parametrize(("precision", "layers"), [("fp32", 9), ("bf16", 0), ("fp64", 0)])
def test_a_resnet_uses_it_for_its_last_three_stages_in_fp32(shards, precision, layers):
    words = "model.backbone=resnet18", "model.pretrained=false", f"engine.precision={precision}"
    modules = learner_for(tiny(shards, *words)).objective.modules()
    assert sum(isinstance(each, WinogradConv2d) for each in modules) == layers
