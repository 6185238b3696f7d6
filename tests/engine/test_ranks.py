"""Real processes against one."""

import json
from collections import Counter
from functools import cache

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
    # Two ranks cannot both have equally many rows of the two sources.
    "per domain": ["method.name=m3sda", "data.sampling=equal", "data.source_batch=30"],
}
GHOSTS = ["cmsda", "cmss", "lanes", "recomputed", "per domain"]
COMPILED = ["engine.compile=true", "engine.compile_backend=aot_eager"]


def scenario(shards, variant, *more, **others):
    words = tiny(shards, "engine.precision=fp64", "model.norm=sync", *VARIANTS[variant], *more)
    return {"words": words, **others}


def ghost(shards, variant, *more, **others):
    groups = "model.norm=ghost", "model.ghost_groups=6"
    batches = "data.source_batch=36", "data.target_batch=24", "optim.lr=0.002"
    return scenario(shards, variant, *groups, *batches, *more, **others)


@pytest.fixture(scope="module", params=[2, 3])
def many(request, shards, tmp_path_factory):
    scenarios = {variant: scenario(shards, variant) for variant in VARIANTS}
    for name in ("cmss", "cmsda"):
        scenarios[f"broken {name}"] = scenario(shards, name, "model.norm=frozen", broken=True)
        scenarios[f"frozen {name}"] = scenario(shards, name, "model.norm=frozen")
    local = scenario(shards, "cmsda", "model.norm=local", "engine.precision=fp32")
    scenarios |= {"unbroken": local, "resumed": local | {"resume": local["words"]}}
    scenarios |= {f"ghost {variant}": ghost(shards, variant) for variant in GHOSTS}
    scenarios["one group a rank"] = ghost(shards, "lanes", f"model.ghost_groups={request.param}")
    scenarios["local"] = ghost(shards, "lanes", "model.norm=local")
    scenarios["in pieces"] = ghost(shards, "cmsda", f"engine.micro_batches={6 // request.param}")
    fp32 = ghost(shards, "cmsda", "engine.precision=fp32")
    scenarios |= {"unbroken ghost": fp32, "resumed ghost": fp32 | {"resume": fp32["words"]}}
    if request.param == 2:
        scenarios["compiled"] = scenario(shards, "cmss", *COMPILED)
        scenarios["compiled ghost"] = ghost(shards, "cmsda", *COMPILED)
        scenarios["compiled pieces"] = ghost(shards, "cmsda", *COMPILED, "engine.micro_batches=3")
        scenarios["counted ghost"] = ghost(shards, "cmsda", counted=True)
        scenarios["counted sync"] = scenario(shards, "cmsda", counted=True)
    outcomes = on_ranks(request.param, scenarios, tmp_path_factory.mktemp("ranks"))
    return outcomes | {"ranks": request.param}


def in_one_process(scenario):
    """Computed once, for the comparisons with two ranks and with three."""
    return _in_one_process(json.dumps(scenario))


@cache
def _in_one_process(text):
    return outcome(json.loads(text), ALONE)


def assert_same_update(one, other):
    for part in ("state", "norms"):
        torch.testing.assert_close(one[part], other[part], rtol=0, atol=1e-9)


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_number_of_ranks_makes_one_processs_update_and_scores(shards, many, variant):
    alone = in_one_process(scenario(shards, variant))
    assert_same_update(many[variant], alone)
    assert many[variant]["scores"] == alone["scores"]
    assert alone["scores"]["target"]["count"] == (5 if variant == "oracle" else 25)


@pytest.mark.parametrize("name", ["cmss", "cmsda"])
def test_the_comparison_fails_when_the_gather_drops_its_gradient(shards, many, name):
    alone = in_one_process(scenario(shards, name, "model.norm=frozen"))
    assert_same_update(many[f"frozen {name}"], alone)
    with pytest.raises(AssertionError):
        assert_same_update(many[f"broken {name}"], alone)


@pytest.mark.parametrize("norm", ["", " ghost"])
def test_a_restored_learner_continues_bit_for_bit(many, norm):
    resumed, unbroken = (many[name + norm]["state"] for name in ("resumed", "unbroken"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("many", [2], indirect=True)
def test_gathers_and_synchronised_norms_compile_into_the_one_graph(many):
    assert (many["compiled"]["graphs"], many["compiled"]["breaks"]) == (1, 0)
    assert_same_update(many["compiled"], many["cmss"])


@pytest.mark.parametrize("variant", GHOSTS)
def test_ghost_groups_give_the_same_on_any_ranks_and_micro_batches(shards, many, variant):
    alone = in_one_process(ghost(shards, variant))
    assert_same_update(many[f"ghost {variant}"], alone)
    assert many[f"ghost {variant}"]["scores"] == alone["scores"]
    for count in (2, 6):
        pieces = ghost(shards, variant, f"engine.micro_batches={count}")
        assert_same_update(in_one_process(pieces), alone)


def test_ghost_groups_learn_as_that_many_ranks_would_with_local_norms(shards, many):
    alone = in_one_process(ghost(shards, "lanes", f"model.ghost_groups={many['ranks']}"))
    assert_same_update(many["one group a rank"], alone)
    for name, tensor in many["local"]["state"].items():
        assert torch.allclose(tensor, alone["state"][name], 0, 1e-9) != ("running" in name), name


def test_ranks_with_micro_batches_make_the_same_update(many):
    assert_same_update(many["in pieces"], many["ghost cmsda"])


@pytest.mark.parametrize("many", [2], indirect=True)
def test_ghost_groups_and_micro_batches_compile(many):
    assert (many["compiled ghost"]["graphs"], many["compiled ghost"]["breaks"]) == (1, 0)
    assert_same_update(many["compiled ghost"], many["ghost cmsda"])
    # The backbone alone: for the source, the target, and the target without gradient.
    assert (many["compiled pieces"]["graphs"], many["compiled pieces"]["breaks"]) == (3, 0)
    assert_same_update(many["compiled pieces"], many["ghost cmsda"])


@pytest.mark.parametrize("many", [2], indirect=True)
def test_what_crosses_the_network_in_a_step(many):
    """Beside DDP's one bucket. Gloo makes the gather's gradient an all-reduce."""
    assert Counter(many["counted ghost"]["collectives"]) == {
        "gloo:all_gather": 1,
        "gloo:all_reduce": 1 + 1 + 1,
    }
    norms = 3 * 4 + 1  # Three passes through the backbone's four, and the projection's one.
    assert Counter(many["counted sync"]["collectives"]) == {
        "gloo:all_gather": 1 + norms,
        "gloo:all_reduce": 1 + 1 + (norms - 4),
    }


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["source_only", "cmsda"])
def test_inductor_under_ddp_makes_the_eager_update(shards, tmp_path, variant):
    eager = tiny(shards, *VARIANTS[variant], "engine.precision=fp64", "model.norm=sync")
    scenarios = {"eager": {"words": eager}, "inductor": {"words": [*eager, "engine.compile=true"]}}
    outcomes = on_ranks(2, scenarios, tmp_path)
    assert (outcomes["inductor"]["graphs"], outcomes["inductor"]["breaks"]) == (1, 0)
    assert_same_update(outcomes["inductor"], outcomes["eager"])
