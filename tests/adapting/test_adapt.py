"""`msda adapt`, from folders to a verdict, and on to the user's labels."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from msda_dist.adapting.autoconfig import choose
from msda_dist.adapting.evidence import Evidence
from msda_dist.adapting.sample import read_labels
from msda_dist.api import build_shards, load_model
from msda_dist.cli import main
from msda_dist.data.store import open_store
from msda_dist.job import training
from tests.jobs import result_of, same_weights
from tests.pictures import draw_domains

QUICK = "train.steps=60", "data.source_batch=12", "data.target_batch=8", "engine.precision=fp32"


def adapt(folder, out, *more):
    return main(["adapt", str(folder), "--target", "red", "--out", str(out), *map(str, more)])


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def verdict_of(out):
    return json.loads(Path(out, "verdict.json").read_text())


@pytest.fixture(scope="module")
def finished(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("adapt") / "out"
    assert adapt(images, out, *QUICK) == 0
    return out


@pytest.fixture
def out(finished):
    return shutil.copytree(finished, Path("moved"))


def test_the_predictions_are_the_exports_and_the_estimate_is_marked(finished, images):
    rows, verdict = rows_of(finished / "predictions.csv"), verdict_of(finished)
    predicted = load_model(finished / "model").predict(images / row["path"] for row in rows)
    assert len(rows) == 25
    assert [row["class"] for row in rows] == [each.class_name for each in predicted]
    assert (finished / "model/model.onnx").exists()
    assert verdict["estimate"]["is_estimate"]
    assert sum(verdict["resemblance"].values()) == pytest.approx(1)
    assert verdict["reasons"][0].replace("'", "&#39;") in (finished / "report.html").read_text()


def test_a_stopped_run_continues_and_the_targets_folders_change_nothing(
    finished, images, monkeypatch
):
    flat = shutil.copytree(images, Path("flat"))
    for file in list(flat.glob("red/*/*")):
        file.rename(flat / "red" / file.name)
    run = training.run
    with monkeypatch.context() as patch:
        patch.setattr(training, "run", lambda c: run(c, 20 if "plus" in c.method.name else None))
        assert adapt(flat, "out", *QUICK) == 3
    assert adapt(flat, "out") == 0
    assert result_of("out/adapted")["resumed_from_step"] == 20
    assert same_weights("out/model", finished / "model")
    assert verdict_of("out") == verdict_of(finished)


def test_labels_as_a_spreadsheet_saves_them_settle_the_choice(out, images):
    rows = rows_of(out / "sample.csv")
    assert all(
        (out / row["path"]).read_bytes() == (images / row["original"]).read_bytes() for row in rows
    )
    lines = [f"{row['path']}; {row['original'].split('/')[1].upper()} ;" for row in rows[::-1]]
    (out / "sample.csv").write_bytes(
        saved := "\r\n".join(["Path;Label;", *lines]).encode("utf-8-sig")
    )
    assert adapt(images, out) == 0
    verdict, predictions = verdict_of(out), rows_of(out / "predictions.csv")
    accuracy = sum(row["class"] == row["path"].split("/")[1] for row in predictions) / 25
    assert verdict["measured"][verdict["verdict"]]["accuracy"]["value"] == pytest.approx(accuracy)
    assert (out / "sample.csv").read_bytes() == saved


def test_labels_that_favour_the_other_candidate_put_it_in_place(out, images):
    """The adapted model's predictions are spoilt, and the labels show it."""
    evidence = Evidence.load(out / "evidence.npz")
    evidence.predictions[1] = (evidence.predictions[0] + 1) % 3
    evidence.save(out / "evidence.npz")
    load = load_model(out / "source_only").predict
    lines = [
        f"{r['path']},{load(out / r['path'])[0].class_name}" for r in rows_of(out / "sample.csv")
    ]
    Path("labels.csv").write_text("\n".join(["path,label", *lines]))
    assert adapt(images, out, "--labels", "labels.csv") == 0
    assert verdict_of(out)["verdict"] == "source_only"
    assert same_weights(out / "model", out / "source_only")


def test_a_label_may_lose_its_zeros_or_be_none_of_the_classes():
    Path("a.csv").write_text("path,label\nsample\\001.png,7\n2.png,Other\n3.png,back pack\n4.png,")
    assert read_labels(Path("a.csv"), 4, ["007", "Back_Pack"]) == {0: 0, 1: 2, 2: 1}


@pytest.mark.parametrize(
    ("words", "table", "expected"),
    [
        (["train.steps=5"], "", "train.steps: was 60, is now 5"),
        (["--gentle"], "", "other settings (--gentle)"),
        (["run.dir=x"], "", "Give --out"),
        (["train.stepz=5"], "", "Did you mean 'train.steps'"),
        (["--target", "rde"], "", "--target: Unknown domain 'rde'. Did you mean 'red'"),
        (["--out", "."], "", "is not empty"),
        (["--labels", "a.csv"], "sample/001.png,dgo", "line 2: Unknown class 'dgo'"),
        (["--labels", "a.csv"], "sample/026.png,dog", "is not in the sample"),
        (["--labels", "a.csv"], "sample/001.png,", "has no labels"),
        (["--out", "new", "method.name=oracle"], "", "needs the target's labels"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(out, images, capsys, words, table, expected):
    Path("a.csv").write_text(f"path,label\n{table}")
    before = verdict_of(out)
    assert adapt(images, out, *words) == 2
    assert expected in capsys.readouterr().err
    assert verdict_of(out) == before


def test_the_plan_follows_the_budget_the_preset_and_the_classes(shards):
    def chosen(root, gentle=False, minutes=None):
        fixed = {"data.root": str(root), "data.target": "red"}
        choice, _ = choose(open_store(str(root)), fixed, {}, gentle, minutes)
        return choice.config("adapted", fixed)

    usual = chosen(shards)
    assert (usual.model.backbone, usual.data.image_size) == ("small_cnn", 16)
    assert chosen(shards, minutes=1.05).train.steps < usual.train.steps
    gentle = chosen(shards, gentle=True)
    assert "invert" in set(usual.augment.operations) - set(gentle.augment.operations)
    assert gentle.method.fourier == gentle.augment.cutout == 0
    build_shards(draw_domains(Path("rare"), classes=["common"] * 20 + ["rare"]), "rare shards")
    assert (usual.data.sampling, chosen("rare shards").data.sampling) == ("pooled", "classes")


def test_cached_features_do_not_count_in_the_expected_time(shards):
    fixed = {"data.root": str(shards), "data.target": "red"}
    frozen = {"model.frozen": True, "data.image_size": 18, "train.steps": 20}
    choice, cold = choose(open_store(str(shards)), fixed, frozen, False, None)
    training.run(choice.config("source_only", fixed))
    _, warm = choose(open_store(str(shards)), fixed, frozen, False, None)
    assert cold > warm == pytest.approx(1 + 20 * 0.05 / 60)
