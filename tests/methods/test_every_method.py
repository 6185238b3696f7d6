"""The conformance suite, over the built-in methods. A new one is tested without further work."""

import pytest

from msda_dist.conformance import checks, suite
from tests.jobs import ROOT, WITHOUT_NAMES, tiny, train
from tests.methods.pretraining import BACKBONE, SIDE, pretrained_transformer

LEARNING_ON_EVERY_COMMIT = "source_only", "cmss", "cmsda", "m3sda"


class TestQuickly(suite(*WITHOUT_NAMES, part="quick", settings={"data.image_size": 8})):
    """Only learning needs legible digits. The other checks hold for images of any size."""

    @pytest.mark.parametrize(
        "name",
        [
            name if name in LEARNING_ON_EVERY_COMMIT else pytest.param(name, marks=pytest.mark.slow)
            for name in WITHOUT_NAMES
        ],
    )
    def test_it_learns_though_sources_lack_classes_and_batches_lack_a_source(
        self, brief, name, tmp_path
    ):
        super().test_it_learns_though_sources_lack_classes_and_batches_lack_a_source(
            lambda *arguments: brief(*arguments) | {"data.image_size": 16}, name, tmp_path
        )


TestAtLength = pytest.mark.slow(suite(*WITHOUT_NAMES, part="costly"))


_LORA = {"model.backbone": BACKBONE, "model.pretrained": False, "model.lora": 4}
_LORA |= {"data.image_size": SIDE, "optim.name": "adamw", "optim.lr": 0.003}


@pytest.mark.slow
class TestLora(suite("cmsda_plus", settings=_LORA)):
    """A random transformer learns too slowly for the suite's bars, so those get a trained one."""

    @pytest.fixture(scope="class")
    @classmethod
    def pretrained(cls, brief, tmp_path_factory):
        images = checks._shared_sets(tmp_path_factory.getbasetemp()) / "images"
        file = pretrained_transformer(images, tmp_path_factory.mktemp("vit") / "vit.safetensors")
        return lambda *arguments: brief(*arguments) | {"model.pretrained": str(file)}

    def test_it_learns_on_the_demo(self, pretrained, name, tmp_path):
        super().test_it_learns_on_the_demo(pretrained, name, tmp_path)

    def test_it_learns_though_sources_lack_classes_and_batches_lack_a_source(
        self, pretrained, name, tmp_path
    ):
        super().test_it_learns_though_sources_lack_classes_and_batches_lack_a_source(
            pretrained, name, tmp_path
        )

    def test_its_factors_learn_what_the_classifier_alone_cannot(self, brief, tmp_path):
        settings = brief("source_only", "demo", checks._LEARNING | {"train.steps": 240})
        alone, with_factors = (
            checks._train(settings | {"optim.rates.backbone": rate}, tmp_path / str(rate)).result
            for rate in (0, 1)
        )
        assert with_factors["validation"]["accuracy"] > alone["validation"]["accuracy"] + 0.1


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
