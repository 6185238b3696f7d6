"""`eval`, `predict` and `export` on checkpoints.

At a constant rate, a shorter run's final model is a longer run's checkpoint, and so checks it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

from msda_dist import api
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.errors import InputError, Paused
from msda_dist.job import training
from tests.jobs import ROOT, result_of, same_weights, tiny, train

pytestmark = pytest.mark.filterwarnings("ignore:The run in")
CONSTANT = "optim.schedule=constant", "optim.warmup=0", "run.checkpoint_every=2"


def unfinished_and_short(shards, folder, *more):
    words = tiny(shards, "method.name=source_only", *CONSTANT, *more)
    train([*words, "train.steps=2", f"run.dir={folder}/short"])
    with pytest.raises(Paused):
        training.run(config_from_words([*words, f"run.dir={folder}/run"]), 4)


@pytest.fixture(scope="module")
def runs(shards, tmp_path_factory):
    unfinished_and_short(shards, folder := tmp_path_factory.mktemp("runs"))
    return folder


@pytest.fixture
def run(runs):
    """Stopped with checkpoints at steps 2 and 4 of 6. `short` is a finished run of 2 steps."""
    shutil.copytree(runs, ".", dirs_exist_ok=True)


def probabilities(images, *place, **step):
    return api.load_model(*place, **step).probabilities(sorted(images.glob("red/*/*")))


def test_eval_scores_a_step_as_a_run_of_that_length_is_scored(run, capsys):
    assert main(["eval", "run", "--step", "2", "--json"]) == 0
    scores, expected = json.loads(capsys.readouterr().out), api.evaluate("short")
    assert scores == expected | {"step": 2}
    assert scores["accuracy"] == result_of("short")["target"]["accuracy"]


def test_an_unfinished_run_gives_its_newest_whole_checkpoint_and_says_so(run, images, capsys):
    words = ["predict", "run", str(images / "red"), "--out", "out.csv"]
    assert main(words) == 0
    assert "not finished, so this uses its newest checkpoint, at step 4" in capsys.readouterr().err
    assert not np.array_equal(probabilities(images, "run"), probabilities(images, "short"))
    Path("run/checkpoints/step-00000004/state.safetensors").write_bytes(b"torn")
    assert np.array_equal(probabilities(images, "run"), probabilities(images, "short"))
    assert main([*words, "--step", "4"]) == 2
    assert "step 4 of run is damaged" in capsys.readouterr().err


def test_a_checkpoint_needs_no_shards_and_has_several_names(shards, images):
    unfinished_and_short(shutil.copytree(shards, "shards"), ".")
    shutil.rmtree("shards")
    for name in "run@2", "run/checkpoints/step-00000002":
        assert np.array_equal(probabilities(images, name), probabilities(images, "short"))


def test_an_export_says_that_it_is_a_checkpoint_and_claims_no_accuracy(run, images, capsys):
    assert main(["export", "run", "--step", "2", "--out", "model"]) == 0
    assert same_weights("model", "short")
    training = json.loads(Path("model/model.json").read_text())["training"]
    assert (training["steps"], training["target_accuracy"]) == (2, None)
    card = Path("model/README.md").read_text()
    assert "2 steps: a checkpoint of a run of 6 |" in card and "Not measured" in card
    assert np.array_equal(probabilities(images, "model"), probabilities(images, "short"))
    with pytest.raises(InputError, match="Only a run has checkpoints"):
        api.load_model("model", step=2)


@pytest.mark.parametrize(
    "more",
    [
        ["method.name=cmsda"],
        ["method.name=oracle"],
        ["model.frozen=true"],
        [f"method.name={ROOT}/examples/balanced_cmsda.py"],
        ["model.backbone=test_vit", "model.pretrained=false", "model.lora=2", "data.image_size=32"],
    ],
    ids=["cmsda", "oracle", "frozen", "own method", "lora"],
)
def test_the_last_checkpoint_is_the_final_model(shards, images, more):
    train(tiny(shards, "method.name=source_only", "train.steps=2", *more))
    assert np.array_equal(probabilities(images, "run", step=2), probabilities(images, "run"))
    assert api.evaluate("run", step=2) == api.evaluate("run") | {"step": 2}


def test_a_checkpoint_is_the_network_from_before_a_refit(shards, images):
    words = tiny(shards, "method.name=source_only", "train.steps=2")
    train(words)
    train([*words, "train.refit=plain", "run.dir=refitted"])
    assert np.array_equal(probabilities(images, "refitted", step=2), probabilities(images, "run"))


def test_a_run_in_a_bucket_gives_a_checkpoint(run, shards, images, tmp_path):
    place = f"memory://bucket/{tmp_path.name}"
    with pytest.raises(Paused):
        training.run(config_from_words(["run/config.yaml", f"run.dir={place}"]), 4)
    assert np.array_equal(probabilities(images, place, step=2), probabilities(images, "short"))


def test_a_released_unfinished_run_is_a_model_and_a_parent():
    shutil.unpack_archive(ROOT / "tests/released/runs-2.zip")
    (folder,) = Path("runs").glob("cmsda-*")
    for name in "run.json", "config.yaml":  # As if it had been trained in this folder.
        root = json.loads((folder / "run.json").read_text())["config"]["data.root"]
        text = (folder / name).read_text()
        Path(name).write_text(text.replace(root, str(Path("shards").resolve())))
    for name in "run.json", "config.yaml":
        shutil.move(name, folder / name)
    saved = load_file(folder / "checkpoints/step-00000004/state.safetensors")
    assert api.load_model(folder).network.classifier.weight.equal(saved["model/classifier.weight"])
    train([f"train.from={folder}", "run.dir=branch"])
    train([str(folder / "config.yaml")])
    assert same_weights("branch", folder)


def test_a_missing_checkpoint_is_refused_with_those_that_exist(run):
    with pytest.raises(InputError, match=r"no checkpoint at step 3\. It has: 2, 4"):
        api.evaluate("run", step=3)
    shutil.rmtree("run/checkpoints")
    with pytest.raises(InputError, match="has no checkpoint"):
        api.evaluate("run")
