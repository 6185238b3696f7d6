"""Weights without a gradient, on several ranks. Under torchrun, this file is also the job."""

import copy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from msda_dist.engine.gradient_averaging import GradientAveraging
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.world import init_distributed
from msda_dist.errors import InputError
from tests.jobs import ROOT, advance, finish, learner_for, tiny, torchrun


class ThreeBuckets(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 3001, 10).to(memory_format=torch.channels_last)
        self.unused, self.middle = nn.Linear(5, 7), nn.Linear(3001, 2301)
        self.last = nn.Linear(2301, 3)

    def forward(self, images):
        return self.last(self.middle(self.first(images).flatten(1))).square().mean()


def check_that_it_has_ddps_bits(world):
    """With three ranks or more, the last bits depend on a number's place in its bucket."""
    torch.manual_seed(world.rank)
    ours, images = ThreeBuckets(), torch.rand(2, 3, 10, 10)
    theirs, average = copy.deepcopy(ours), GradientAveraging(ours)
    ddp = DistributedDataParallel(theirs, find_unused_parameters=True, gradient_as_bucket_view=True)
    for _ in range(2):
        ours.zero_grad(), theirs.zero_grad()
        ddp(images).backward()
        ours(images).backward()
        average()
        gradients = ([weight.grad for weight in net.parameters()] for net in (ours, theirs))
        torch.testing.assert_close(*gradients, rtol=0, atol=0, check_stride=True)


def test_phases_get_ddps_bits_without_its_warning_and_an_unused_weight_is_named(shards):
    Path("shards").symlink_to(shards)
    assert "unused" not in finish(torchrun(3, [], __name__))


if __name__ == "__main__":
    with init_distributed(EngineSettings(device="cpu")) as world:
        for name in "mcd", "simpal", "shot":
            advance(learner_for(tiny("shards", f"method.name={name}"), world), [0, 5])
        check_that_it_has_ddps_bits(world)
        name = f"method.name={ROOT}/tests/engine/teachers.py:Spare"
        with pytest.raises(InputError, match=r"does not use the weight spare\.weight"):
            advance(learner_for(tiny("shards", name), world), [0])
