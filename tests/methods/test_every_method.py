"""What every registered method must do. A new method is tested here without further work."""

import shutil
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map

from msda_dist.data.build import build_shards
from msda_dist.methods import registry
from tests.jobs import advance, learner_for, logged, same_weights, tiny, train

pytestmark = pytest.mark.parametrize("name", registry())


def test_it_learns_and_every_group_gets_a_gradient(shards, name):
    result = train(tiny(shards, f"method.name={name}", "train.steps=40", "data.validation=0.2"))
    assert result["validation"]["accuracy"] > 0.9
    assert result["oracle"] == (name == "oracle")
    norms = {key: value for key, value in logged()[-1].items() if key.startswith("grad_norm/")}
    assert len(norms) >= 2
    assert all(norm > 0 for norm in norms.values())


def test_only_the_oracle_is_changed_by_target_labels(images, shards, name):
    shutil.copytree(images, "relabelled")
    Path("relabelled/red/cat").rename("relabelled/red/zebra")
    build_shards(Path("relabelled"), Path("other"), shard_samples=10)
    build_shards(images, Path("bare"), shard_samples=10, unlabelled=["red"])
    train(tiny(shards, f"method.name={name}"))
    train(tiny("other", f"method.name={name}", "run.dir=relabelled_run"))
    assert same_weights("run", "relabelled_run") == (name != "oracle")
    if name != "oracle":
        result = train(tiny("bare", f"method.name={name}", "run.dir=bare_run", "data.target=null"))
        assert (result["target"]["accuracy"], result["target"]["count"]) == (None, 25)
        assert same_weights("run", "bare_run")


def test_it_compiles_to_one_graph_once_and_computes_the_same(shards, name):
    words = tiny(shards, f"method.name={name}", "engine.precision=fp64")
    torch._dynamo.reset()
    counters.clear()
    compiled = learner_for([*words, "engine.compile=true", "engine.compile_backend=aot_eager"])
    eager = learner_for(words)
    for learner in (compiled, eager):
        advance(learner, range(4))
    assert counters["stats"]["unique_graphs"] == len(compiled.strategy.objective.phases)
    assert not counters["graph_break"]
    torch.testing.assert_close(compiled.strategy.state(), eager.strategy.state())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_in_mixed_precision_its_losses_are_fp32_and_close(shards, name, precision):
    words = tiny(shards, f"method.name={name}")
    learner, seen = learner_for([*words, f"engine.precision={precision}"]), set()
    layer = learner.strategy.objective.method.backbone.net.linear[0]
    layer.register_forward_hook(lambda _, inputs, output: seen.add(output.dtype))
    (mixed,), (full,) = advance(learner, [0]), advance(learner_for(words), [0])
    assert seen == {torch.bfloat16 if precision == "bf16" else torch.float16}
    torch.testing.assert_close(mixed.losses, full.losses, rtol=0.05, atol=0.01)


def test_it_neither_reads_a_value_nor_makes_a_tensor_on_the_host(shards, name):
    learner = learner_for(tiny(shards, f"method.name={name}"))
    batch = learner.batch(0, learner.feed.load(0))
    objective = learner.strategy.objective.to("meta")
    for phase in range(len(objective.phases)):
        loss, *_ = objective(tree_map(lambda tensor: tensor.to("meta"), batch), phase)
        loss.backward()
    assert all(parameter.grad.is_meta for parameter in objective.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_learns_on_a_gpu(shards, name, precision):
    words = "engine.device=cuda", f"engine.precision={precision}"
    result = train(tiny(shards, f"method.name={name}", "train.steps=60", *words))
    assert result["validation"]["accuracy"] > 0.8
