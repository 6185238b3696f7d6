"""Under ZeRO, a user's method makes DDP's updates or is refused."""

import pytest
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.weight_access import WeightAccess
from msda_dist.engine.world import init_distributed
from msda_dist.errors import InputError
from tests.jobs import ROOT, advance, learner_for, tiny

FIRST_REFUSED_STAGE = {
    "Plain": 4,
    "Teacher": 3,
    "Assigning": 3,
    "Surveying": 3,
    "Penalising": 3,
    "Clipping": 1,
}


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("method", FIRST_REFUSED_STAGE)
def test_it_agrees_with_ddp_or_is_refused(shards, monkeypatch, method, stage):
    linear = torch.nn.functional.linear  # Stage 3 replaces it for good, so it is put back.
    monkeypatch.setattr(torch.nn.functional, "linear", linear)

    def state(world, *more):
        name = f"method.name={ROOT}/tests/engine/teachers.py:{method}"
        advance(learner := learner_for(tiny(shards, name, *more), world), range(3))
        return learner.strategy.state()

    zero = "engine.strategy=deepspeed", f"engine.zero_stage={stage}"
    with init_distributed(EngineSettings(device="cpu", strategy="deepspeed")) as world:
        if stage < FIRST_REFUSED_STAGE[method]:
            torch.testing.assert_close(state(world, *zero), state(world), rtol=2e-5, atol=2e-5)
        else:
            with pytest.raises(InputError, match=r"ZeRO.*Set engine\."):
                state(world, *zero)


@pytest.mark.parametrize("wrapped", [AsyncCollectiveTensor, torch.Tensor.to_sparse])
def test_a_tensor_without_storage_is_no_weight(wrapped):
    layer, other = torch.nn.Linear(2, 2), wrapped(torch.eye(2))
    access = WeightAccess(layer)
    access.watch(lambda: (other.t(), next(layer.parameters()).data.mul_(2)))
    assert access.written == {"weight"}
