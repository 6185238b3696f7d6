"""The conformance suite, over every built-in method. A new one is tested without further work."""

import pytest

from msda_dist.conformance import suite
from msda_dist.methods import registry
from tests.jobs import tiny, train

TestQuickly = suite(*registry(), part="quick")
TestAtLength = pytest.mark.slow(suite(*registry(), part="costly"))


class TestCompiled(suite("cmss", "ltc_msda", part="costly")):
    """One has a statistic that may be 0/0, and the other updates a buffer that its loss reads."""

    test_it_learns_on_the_demo = test_deepspeed_agrees_with_ddp_or_says_why_it_cannot = None
    test_its_run_has_a_report = test_its_export_predicts_as_the_run_did = None


@pytest.mark.gpu
@pytest.mark.parametrize("name", registry())
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_learns_on_a_gpu(shards, name, precision):
    words = "engine.device=cuda", f"engine.precision={precision}"
    result = train(tiny(shards, f"method.name={name}", "train.steps=60", *words))
    assert max(result[side]["accuracy"] for side in ("validation", "target")) > 0.8
