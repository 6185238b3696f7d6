import subprocess
import sys
from pathlib import Path

import pytest

from msda_dist.data.building.pipeline import build_shards
from msda_dist.methods import registry
from msda_dist.methods.base import Outcome
from tests.jobs import ROOT, finish, result_of, started, torchrun, train

QUIET = ["tracking.enabled=false", "engine.device=cpu"]

# Each method's baseline is the method itself with cross-entropy as its only teacher. It has the
# same views and MixUp, and the same target images reach its BatchNorm statistics. On the demo,
# those statistics alone give most of CMSS's gain over `source_only`.
WITHOUT_ADAPTATION = {
    "cmss": ["method.adversarial_weight=0"],
    "cmsda": ["method.contrastive_weight=0", "method.threshold=1"],
}
MARGIN = 0.03
# An adversary turns a processor's rounding into several points, except in fp64.
DEMO = {"cmss": ["demo", "engine.precision=fp64"], "cmsda": ["demo"]}

each_method = pytest.mark.parametrize("name", WITHOUT_ADAPTATION)


def accuracy(name, *words):
    return train([*words, *QUIET, f"method.name={name}"])["target"]["accuracy"]


def assert_beats_its_baseline(name, *words):
    adapted, baseline = accuracy(name, *words), accuracy(name, *words, *WITHOUT_ADAPTATION[name])
    assert adapted > baseline + MARGIN, "adaptation gained too little"
    return adapted


@pytest.mark.parametrize("name", ["cmsda", pytest.param("cmss", marks=pytest.mark.slow)])
def test_adaptation_beats_its_baseline_on_the_demo(name):
    assert assert_beats_its_baseline(name, *DEMO[name]) > 0.8


@pytest.mark.slow
@each_method
def test_the_comparison_fails_when_the_adaptation_losses_are_zeroed(name, monkeypatch):
    loss = registry()[name].loss

    def zeroed(method, batch):
        losses, statistics = loss(method, batch)
        kept = {term: value * (term == "classification") for term, value in losses.items()}
        return Outcome(kept, statistics)

    monkeypatch.setattr(registry()[name], "loss", zeroed)
    with pytest.raises(AssertionError, match="gained too little"):
        assert_beats_its_baseline(name, *DEMO[name])


def test_make_demo_has_the_same_baselines():
    makefile = (ROOT / "Makefile").read_text()
    for name, words in WITHOUT_ADAPTATION.items():
        assert " ".join([f"{name}_baseline method.name={name}", *words]) in makefile


@pytest.mark.slow
def test_eight_ranks_with_no_arguments_train_the_demo():
    finish(torchrun(8, []))
    (folder,) = Path("runs").glob("cmsda-*")
    assert result_of(folder)["target"]["accuracy"] > 0.85


@pytest.mark.slow
@each_method
def test_adaptation_beats_its_baseline_on_real_digits(real_data, name):
    build_shards(real_data / "digits", Path("digits"))
    assert_beats_its_baseline(name, "digits-small", "data.root=digits", "data.target=mnist_m")


def test_the_wheel_trains_away_from_the_checkout():
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", Path.cwd()]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = Path().glob("*.whl")
    finish(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target=site", wheel]
    )
    assert Path("site/msda_dist/serving/card.md.jinja").exists()
    env = {"PYTHONPATH": str(Path("site").absolute())}
    where = finish([sys.executable, "-c", "import msda_dist; print(msda_dist.__file__)"], env=env)
    assert where.startswith(env["PYTHONPATH"])
    finish(["site/bin/msda", "train", "train.steps=2", "run.dir=run", *QUIET], env=env)
    assert result_of()["target"]["count"] == 449
    with started(["site/bin/msda", "shards", "download", "pacs"], env=env) as job:
        assert job.wait() == 2 and "Licence: " in job.output
