import re

import pytest
import torch

from msda_dist.config.resolving import config_from_words
from msda_dist.data.sources.descriptions import benchmarks
from msda_dist.job.preparation import check_batches
from msda_dist.methods import registry
from tests.jobs import ROOT, advance, learner_for

pytestmark = pytest.mark.parametrize("name", benchmarks())


def test_it_suits_every_method_on_one_and_on_eight_ranks(name):
    for method in registry():
        config = config_from_words([name, "data.root=x", f"method.name={method}"])
        check_batches(config.data, 8)
        assert config.data.protocol == benchmarks()[name].protocol
        assert (config.data.sampling, config.optim.nesterov) == ("equal", False)
        assert config.model.norm == ("ghost" if "domainnet" in name else "sync")
        if config.model.norm == "ghost":
            uses_target = method not in ("source_only", "oracle")
            assert config.data.source_batch + uses_target * config.data.target_batch >= 8 * 64
            assert config.model.ghost_groups == 8


def test_every_value_is_marked(name):
    text = (ROOT / f"msda_dist/config/recipes/{name}.yaml").read_text()
    values = re.findall(r"^ +(?!root|benchmark)\w+: .*", text, re.MULTILINE)
    assert len(values) > 20
    assert all(re.search("  # (paper|customary|ours)", value) for value in values)


@pytest.mark.parametrize("method", ["cmss", "cmsda"])
@pytest.mark.parametrize("size", ["small", pytest.param("full", marks=pytest.mark.slow)])
def test_it_takes_real_steps(shards, name, method, size):
    small = ["data.source_batch=2", "data.target_batch=2", "model.pretrained=false"]
    if size == "small" and name != "digit-five":
        small += ["model.backbone=small_cnn", "data.image_size=32"]
    words = name, f"data.root={shards}", "data.target=red", f"method.name={method}"
    learner = learner_for([*words, *small, "engine.device=cpu", "engine.precision=fp32"])
    before = learner.method.classifier.weight.clone()
    for report in advance(learner, range(2)):
        assert (
            torch.stack([*report.losses.values(), *report.gradient_norms.values()]).isfinite().all()
        )
    assert not torch.equal(before, learner.method.classifier.weight)
