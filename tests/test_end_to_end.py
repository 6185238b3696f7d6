import subprocess
import sys
from pathlib import Path

import pytest

from msda_dist.data.building.pipeline import build_shards
from tests.jobs import ROOT, finish, result_of, started, torchrun, train

QUIET = ["tracking.enabled=false", "engine.device=cpu"]


def accuracies(words, methods=("source_only", "cmss", "cmsda")):
    return [
        train([*words, *QUIET, f"method.name={name}"])["target"]["accuracy"] for name in methods
    ]


def test_both_methods_beat_source_only_on_the_demo():
    source_only, cmss, cmsda = accuracies(["demo"])
    assert min(cmss, cmsda) > max(source_only + 0.05, 0.8)


@pytest.mark.slow
def test_eight_ranks_with_no_arguments_train_the_demo():
    finish(torchrun(8, []))
    (folder,) = Path("runs").glob("cmsda-*")
    assert result_of(folder)["target"]["accuracy"] > 0.85


@pytest.mark.slow
def test_adaptation_beats_source_only_on_real_digits(real_data):
    build_shards(real_data / "digits", Path("digits"))
    source_only, cmss, cmsda = accuracies(
        ["digits-small", "data.root=digits", "data.target=mnist_m"]
    )
    assert min(cmss, cmsda) > source_only + 0.05


def test_the_wheel_trains_away_from_the_checkout():
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target=wheel",
        f"--directory={Path.cwd()}",
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = Path().glob("*.whl")
    finish(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target=site", wheel]
    )
    env = {"PYTHONPATH": str(Path("site").absolute())}
    where = finish([sys.executable, "-c", "import msda_dist; print(msda_dist.__file__)"], env=env)
    assert where.startswith(env["PYTHONPATH"])
    finish(["site/bin/msda", "train", "train.steps=2", "run.dir=run", *QUIET], env=env)
    assert result_of()["target"]["count"] == 449
    with started(["site/bin/msda", "shards", "download", "pacs"], env=env) as job:
        assert job.wait() == 2 and "Licence: " in job.output
