"""Real processes against one."""

from collections import Counter

import pytest
import torch

from tests.engine.scenarios import on_ranks, outcome
from tests.jobs import ALONE, tiny

VARIANTS = {name: [f"method.name={name}"] for name in ("source_only", "oracle", "dann")} | {
    "cmsda": ["method.threshold=0.35", "method.contrastive_weight=1"],
    "cmss": ["method.name=cmss", "optim.rates.manager=10"],
    "cmss unweighted": ["method.name=cmss", "method.discriminator_loss=unweighted"],
    "clipped adamw": ["optim.name=adamw", "optim.lr=1e-3", "optim.clip=0.5", "method.mix=cutmix"],
    "lanes": ["data.lanes=2", "method.passes=shared"],
    "recomputed": ["engine.activation_checkpointing=true"],
}
COMPILED = ["engine.compile=true", "engine.compile_backend=aot_eager"]


def scenario(shards, variant, *more, **others):
    words = tiny(shards, "engine.precision=fp64", "model.norm=sync", *VARIANTS[variant], *more)
    return {"words": words, **others}


@pytest.fixture(scope="module", params=[2, 3])
def many(request, shards, tmp_path_factory):
    scenarios = {variant: scenario(shards, variant) for variant in VARIANTS}
    for name in ("cmss", "cmsda"):
        scenarios[f"broken {name}"] = scenario(shards, name, "model.norm=frozen", broken=True)
        scenarios[f"frozen {name}"] = scenario(shards, name, "model.norm=frozen")
    local = scenario(shards, "cmsda", "model.norm=local", "engine.precision=fp32")
    scenarios |= {"unbroken": local, "resumed": local | {"resume": local["words"]}}
    if request.param == 2:
        scenarios["compiled"] = scenario(shards, "cmss", *COMPILED)
        for name in ("source_only", "cmss", "cmsda"):
            scenarios[f"counted {name}"] = scenario(shards, name, "model.norm=local", counted=True)
    return on_ranks(request.param, scenarios, tmp_path_factory.mktemp("ranks"))


def assert_same_update(one, other):
    for part in ("state", "norms"):
        torch.testing.assert_close(one[part], other[part], rtol=0, atol=1e-9)


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_number_of_ranks_makes_one_processs_update_and_scores(shards, many, variant):
    alone = outcome(scenario(shards, variant), ALONE)
    assert_same_update(many[variant], alone)
    assert many[variant]["scores"] == alone["scores"]
    assert alone["scores"]["target"]["count"] == (5 if variant == "oracle" else 25)


@pytest.mark.parametrize("name", ["cmss", "cmsda"])
def test_the_comparison_fails_when_the_gather_drops_its_gradient(shards, many, name):
    alone = outcome(scenario(shards, name, "model.norm=frozen"), ALONE)
    assert_same_update(many[f"frozen {name}"], alone)
    with pytest.raises(AssertionError):
        assert_same_update(many[f"broken {name}"], alone)


def test_a_restored_learner_continues_bit_for_bit(many):
    torch.testing.assert_close(many["resumed"]["state"], many["unbroken"]["state"], rtol=0, atol=0)


@pytest.mark.parametrize("many", [2], indirect=True)
def test_gathers_and_synchronised_norms_compile_into_the_one_graph(many):
    assert (many["compiled"]["graphs"], many["compiled"]["breaks"]) == (1, 0)
    assert_same_update(many["compiled"], many["cmss"])


@pytest.mark.parametrize("many", [2], indirect=True)
@pytest.mark.parametrize("name", ["cmss", "cmsda"])
def test_a_method_adds_one_gather_and_its_gradient_to_a_step(many, name):
    plain, own = (Counter(many[f"counted {each}"]["collectives"]) for each in ("source_only", name))
    assert plain.keys() == {"gloo:all_reduce"} and plain.total() <= 2
    assert own["gloo:all_gather"] == 1
    assert own.total() <= 4  # The gather, its gradient, and DDP's two buckets.


def test_inductor_under_ddp_makes_the_eager_update(shards, tmp_path):
    eager = tiny(shards, *VARIANTS["cmsda"], "engine.precision=fp64")
    scenarios = {"eager": {"words": eager}, "inductor": {"words": [*eager, "engine.compile=true"]}}
    outcomes = on_ranks(2, scenarios, tmp_path)
    assert (outcomes["inductor"]["graphs"], outcomes["inductor"]["breaks"]) == (1, 0)
    assert_same_update(outcomes["inductor"], outcomes["eager"])
