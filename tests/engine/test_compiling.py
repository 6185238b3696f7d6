"""Compiling a network in parts."""

from dataclasses import replace

import pytest
import timm
import torch
from torch._dynamo.utils import counters

from msda_dist.config.resolving import config_from_words
from msda_dist.engine.compiling import repeats_its_blocks
from msda_dist.engine.hardware import choose_numerics
from msda_dist.errors import InputError
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import prepare
from msda_dist.models import catalogue
from msda_dist.models.norm import GhostNorm
from tests.jobs import ALONE, advance, learner_for, tiny

EXACT = (
    "engine.precision=fp64",
    "method.name=source_only",
    "model.norm=ghost",
    "model.ghost_groups=2",
)
TRACED = "engine.compile=true", "engine.compile_backend=aot_eager"


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = torch.nn.Conv2d(4, 4, 3, padding=1), torch.nn.BatchNorm2d(4)

    def forward(self, maps):
        return maps + self.norm(self.convolution(maps)).relu()


@pytest.fixture(autouse=True)
def _a_stem_and_four_equal_blocks(monkeypatch):
    def build():
        nn = torch.nn
        blocks = nn.Sequential(*(Block() for _ in range(4)))
        stem = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        return nn.Sequential(*stem, blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    monkeypatch.setitem(catalogue.BUILT_IN_NETS, "small_cnn", build)
    torch._dynamo.reset()
    counters.clear()


def state_after_steps(learner):
    advance(learner, range(3))
    return learner.strategy.state()


@pytest.mark.parametrize(
    "more", [[], ["engine.micro_batches=2"], ["engine.activation_checkpointing=true"]]
)
def test_equal_blocks_compile_once_and_compute_the_same(shards, more):
    learner = learner_for(tiny(shards, *EXACT, *TRACED, *more))
    compiled = state_after_steps(learner)
    assert learner.objective.compile_scope == "blocks"
    learner.method.eval().predict(torch.rand(5, 3, 16, 16).double())
    stems_ghost_groups = "engine.micro_batches=2" not in more
    assert counters["stats"]["unique_graphs"] == 1 + stems_ghost_groups
    torch.testing.assert_close(compiled, state_after_steps(learner_for(tiny(shards, *EXACT))))


def test_the_whole_step_can_still_be_one_graph(shards):
    learner = learner_for(tiny(shards, *EXACT, *TRACED, "engine.compile_scope=step"))
    advance(learner, range(2))
    assert (learner.objective.compile_scope, counters["stats"]["unique_graphs"]) == ("step", 1)


def test_a_shorter_run_compiles_its_ghost_groups_alone(shards, monkeypatch):
    eager = state_after_steps(learner_for(words := tiny(shards, *EXACT)))
    prepared = prepare(config_from_words(words), ALONE)
    numerics = replace(prepared.numerics, small_parts_backend="aot_eager")
    monkeypatch.setattr(GhostNorm, "_in_turn", None)
    learner = build_learner(replace(prepared, numerics=numerics), ALONE)
    torch.testing.assert_close(state_after_steps(learner), eager)
    assert (learner.objective.compile_scope, counters["stats"]["unique_graphs"]) == (None, 1)


@pytest.mark.parametrize(
    ("name", "repeats"), [("resnet18", False), ("resnet101", True), ("vit_tiny_patch16_224", True)]
)
def test_deep_networks_repeat_their_blocks(name, repeats):
    with torch.device("meta"):
        assert repeats_its_blocks(timm.create_model(name, num_classes=0)) == repeats


def test_cuda_graphs_refuse_blocks():
    words = "engine.cuda_graphs=true", "engine.compile_scope=blocks", "engine.precision=fp32"
    with pytest.raises(InputError, match="whole step"):
        choose_numerics(config_from_words(words).engine, torch.device("cuda"), 1)
