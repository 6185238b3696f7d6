"""What every stage must do. A new file in `msda_dist/stages` is tested here with no more work."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestCentroid

from msda_dist import api
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.config.stage_lists import TEXT_STAGES
from msda_dist.data.building.pipeline import build_shards
from msda_dist.runs import snapshots
from msda_dist.settings import declared
from msda_dist.stages import registry
from msda_dist.stages.base import CHANGES
from tests.jobs import ROOT, finish, result_of, same_weights, tiny, torchrun, train
from tests.pictures import draw_domains

STUDENT = [
    f"stages.distillation.{key}" for key in ("backbone=small_cnn", "steps=3", "image_size=12")
]


@pytest.fixture
def words_for(shards, request):
    def words(name, *more):
        needed = ["method.name=source_only", "model.norm=sync", "train.steps=3"]
        if name not in ("train", "statistics"):
            needed.append(f"train.stages={name}")
        if name in TEXT_STAGES:
            needed += [f"model.backbone={request.getfixturevalue('tower')}", "model.frozen=true"]
        if name == "thresholds":
            needed += ["stages.thresholds.classes=dog", "stages.thresholds.offsets=0.7"]
        if name == "distillation":
            needed += STUDENT
        if name == "few_shot":
            rows = "".join(f"red/{c}/{n}.png,{c}\n" for n, c in enumerate(["cat", "dog", "eel"]))
            Path("labels.csv").write_text(f"path,label\n{rows}")
            needed.append("data.target_labels=labels.csv")
        return tiny(shards, *needed, *more)

    return words


@pytest.fixture(scope="module")
def unlabelled(images, tmp_path_factory):
    """The shards, but for the target's labels."""
    out = tmp_path_factory.mktemp("unlabelled")
    build_shards(images, out, unlabelled=["red"], shard_samples=10)
    return out


@pytest.mark.parametrize("name", registry())
def test_the_stored_model_is_the_measured_one_and_no_target_label_reaches_it(
    name, words_for, images, unlabelled
):
    assert name in config_from_words(words_for(name)).stage_names
    result, model = train(words_for(name)), api.load_model("run")
    last = snapshots.read(snapshots.stored(Path("run/snapshots"))[-1])
    files = sorted(images.glob("red/*/*"))
    if name == "few_shot":
        files = [file for file in files if int(file.stem) > 2]
    probabilities = model.probabilities(files)
    truth = [model.classes.index(file.parent.name) for file in files]
    assert (probabilities.argmax(1) == truth).mean() == result["target"]["accuracy"]
    found, measured = (np.sort(each, 0) for each in (probabilities, last.target("probabilities")))
    np.testing.assert_allclose(found, measured, atol=1e-4)

    train(words_for(name, f"data.root={unlabelled}", "run.dir=blind"))
    assert same_weights("run", "blind")
    statistics = (Path(run, "statistics.safetensors").read_bytes() for run in ("run", "blind"))
    assert len(set(statistics)) == 1


@pytest.mark.parametrize(
    "name", [n for n, stage in registry().items() if stage.Options.model_fields]
)
def test_an_option_is_in_a_runs_identity_only_if_its_stage_runs(name, words_for):
    stage = registry()[name]
    for key, field in declared(stage.Options, f"stages.{stage.section}."):
        value = field.default + 1 if isinstance(field.default, int) else 0.123
        other = f"{key}={not field.default if isinstance(field.default, bool) else value}"
        for words in words_for(name), words_for("train", "run.statistics=false"):
            before, after = (config_from_words(w) for w in (words, [*words, other]))
            assert (before.identity() != after.identity()) == (name in before.stage_names)


def test_all_stages_in_a_row_give_the_same_model_on_two_ranks(words_for):
    names = [n for n in registry() if n not in ("train", "statistics", *TEXT_STAGES)]
    names.sort(key=lambda name: CHANGES.index(registry()[name].changes))
    words = words_for("few_shot", f"train.stages={','.join(names)}")
    words += ["engine.precision=fp64", "data.source_batch=12", *STUDENT]
    train(words)
    finish(torchrun(2, [*words, "run.dir=two"]))
    assert result_of("two")["target"] == result_of()["target"]
    one, two = (load_file(f"{run}/model.safetensors") for run in ("run", "two"))
    np.testing.assert_allclose(one["classifier.weight"], two["classifier.weight"], atol=1e-3)


def test_calibration_lowers_the_loss_on_fresh_source_images_and_changes_no_class(words_for):
    fresh = sorted(draw_domains(Path("fresh"), {"blue": 60}).glob("blue/*/*"))
    more = "train.steps=60", "optim.lr=0.001", "data.validation=0.3"
    train(words_for("train", *more))
    train(words_for("calibration", *more, "run.dir=calibrated"))
    before, after = (api.load_model(run).probabilities(fresh) for run in ("run", "calibrated"))
    truth = [file.parent.name for file in fresh]
    assert (before.argmax(1) == after.argmax(1)).all()
    assert log_loss(truth, after) < 0.8 * log_loss(truth, before)


def test_a_student_gives_its_teachers_answers_on_fresh_images(words_for, images):
    """The teacher learns other names for the target's classes, which no source can give away."""
    taught = {"cat": "dog", "dog": "eel", "eel": "cat"}
    few = sorted(file.relative_to(images) for file in images.glob("red/*/?.png"))
    rows = "".join(f"{file},{taught[file.parent.name]}\n" for file in few)
    Path("labels.csv").write_text(f"path,label\n{rows}")
    more = "train.steps=60", "data.target_labels=labels.csv"
    train(words_for("train", *more, "train.stages=few_shot"))
    longer = "stages.distillation.steps=60", "stages.distillation.lr=0.003"
    both = "train.stages=few_shot,distillation"
    train(words_for("distillation", *more, *longer, both, "run.dir=student"))
    teacher, student = map(api.load_model, ("run", "student"))
    assert student.height_width == (12, 12) != teacher.height_width
    fresh = sorted(draw_domains(Path("fresh"), {"blue": 1, "green": 1, "red": 60}).glob("red/*/*"))
    for model in teacher, student:
        answers = [each.class_name for each in model.predict(fresh)]
        assert answers == [taught[file.parent.name] for file in fresh]
    assert main(["report", "student"]) == 0


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("train.stages=calibraton", "Did you mean 'calibration'"),
        ("train.stages=calibration,plain", "plain changes the classifier, which would outdate"),
        ("train.stages=thresholds stages.thresholds.offsets=1", "one of `offsets` for each"),
        ("train.stages=thresholds method.name=mcd", "ends in one linear layer"),
        ("train.stages=train", "Unknown stage 'train'"),
        ("stages.probe.round=2", "Did you mean 'stages.probe.rounds'"),
        ("stages.probe.folds=1", "stages.probe.folds=1: it should"),
        ("train.stages=zero_shot", "zero_shot needs a SigLIP"),
        ("train.stages=few_shot", "few_shot needs labelled target images"),
    ],
)
def test_a_mistake_is_named(shards, capsys, word, expected):
    assert main(["train", *tiny(shards, *word.split())]) == 2
    assert expected in capsys.readouterr().err


def test_the_docs_example_is_a_new_stage_in_one_file_and_passes_this_suite(shards, images):
    example = ROOT / "examples/nearest_mean.py"
    assert example.read_text().partition("class ")[2] in (ROOT / "docs/stages.md").read_text()
    for folder in "msda_dist", "tests":
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("*.zip"))
    shutil.copy(ROOT / "pyproject.toml", ".")
    shutil.copy(example, "msda_dist/stages")
    suite = [sys.executable, "-m", "pytest", "tests/stages/test_every_stage.py", "--basetemp=temp"]
    output = finish([*suite, "-k", "nearest_mean"], env={"PYTHONPATH": str(Path.cwd())})
    assert "2 passed" in output

    (run,) = {path.parent.resolve() for path in Path("temp").glob("*/run/result.json")}
    assert json.loads((run / "result.json").read_text())["refit"] == "nearest_mean"
    model, files = api.load_model(run), sorted(images.glob("[bg]*/*/*"))
    features, truth = model.features(files), [file.parent.name for file in files]
    expected = NearestCentroid().fit(features, truth).predict(features)
    assert np.mean([each.class_name for each in model.predict(files)] == expected) > 0.9
