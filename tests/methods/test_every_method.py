"""The conformance suite, over the built-in methods. A new one is tested without further work."""

import pytest

from msda_dist.conformance import checks, suite
from tests.jobs import ROOT, WITHOUT_NAMES, tiny, train

TestQuickly = suite(*WITHOUT_NAMES, part="quick")
TestAtLength = pytest.mark.slow(suite(*WITHOUT_NAMES, part="costly"))


_LORA = {"model.backbone": "test_vit", "model.pretrained": False, "model.lora": 4}
_LORA |= {"data.image_size": 32, "optim.name": "adamw", "optim.lr": 0.003}


@pytest.mark.slow
class TestLora(suite("cmsda_plus", settings=_LORA)):
    """A random transformer learns nothing in these few steps, with LoRA or without."""

    test_it_learns_on_the_demo = None
    test_it_learns_though_sources_lack_classes_and_batches_lack_a_source = None


class TestCompiled(suite("cmss", "ltc_msda", part="costly")):
    """One has a statistic that may be 0/0, and the other updates a buffer that its loss reads."""

    test_it_learns_on_the_demo = test_deepspeed_agrees_with_ddp_or_says_why_it_cannot = None
    test_its_run_has_a_report = test_its_export_predicts_as_the_run_did = None


def test_a_method_that_learns_only_the_sources_fails(tmp_path_factory, tmp_path):
    def brief(name, shards, more):
        root = checks._shared_sets(tmp_path_factory.getbasetemp()) / shards
        return checks._BRIEF | {"method.name": name, "data.root": str(root)} | more

    check = TestQuickly().test_it_learns_though_sources_lack_classes_and_batches_lack_a_source
    with pytest.raises(AssertionError, match="of no use on the target"):
        check(brief, str(ROOT / "tests/methods/useless.py"), tmp_path)


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("name", WITHOUT_NAMES)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_learns_in_mixed_precision(shards, name, precision, device):
    words = f"engine.device={device}", f"engine.precision={precision}"
    result = train(tiny(shards, f"method.name={name}", "train.steps=60", *words))
    assert max(result[side]["accuracy"] for side in ("validation", "target")) > 0.8
