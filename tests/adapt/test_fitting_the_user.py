"""Corrections of the sources, a review's labels, a new class, and limits on the model's size."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from msda_dist import api
from msda_dist.cli import main
from tests.adapt.labelling import rows_of, write_table
from tests.adapt.test_adapt import adapt, true_class, verdict_of
from tests.pictures import contents, draw_domains, draw_foxes

QUICK = (
    *("model.backbone=small_cnn", "model.frozen=true", "train.steps=60", "data.source_batch=12"),
    *("data.target_batch=8", "engine.precision=fp32"),
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The target has foxes, which no source has. A source has an eel among its dogs."""
    home = tmp_path_factory.mktemp("fitting")
    draw_domains(home / "in", {"blue": 45, "green": 45, "red": 45})
    draw_foxes(home / "in/red/fox", 15, 0)
    (home / "in/blue/eel/2.png").rename(home / "in/blue/dog/2.png")
    assert adapt(home / "in", home / "out", *QUICK) == 0
    return home


@pytest.fixture
def site(finished):
    return finished / "in", shutil.copytree(finished / "out", Path("out"))


def true_labels(folder):
    paths = sorted(file.relative_to(folder).as_posix() for file in folder.glob("red/*/*"))
    return [{"path": path, "label": true_class(path)} for path in paths]


def doubted(out):
    rows = rows_of(out / "audit.csv")
    return {
        r["path"]: r["suggestion"]
        for r in rows
        if r["issue"] == "label" and float(r["score"]) > 0.5
    }


def test_one_table_corrects_a_source_and_labels_the_target_and_both_are_checked(site, capsys):
    (folder, out), before = site, contents(site[0])
    assert doubted(out) == {"blue/dog/2.png": "eel"}
    assert "1 of 90 labels are likely wrong" in (out / "report.html").read_text()
    rows = [row | {"domain": "red"} for row in true_labels(folder) if row["label"] != "fox"]
    rows[0]["label"] = "dog"
    rows.append({"path": "blue/dog/2.png", "label": "eel", "domain": "blue"})
    assert adapt(folder, out, "--labels", write_table("corrections.csv", rows)) == 0
    assert "these domains have changed: blue" in capsys.readouterr().out
    assert doubted(out) == {rows[0]["path"]: "cat"} and verdict_of(out)["labels"]["given"] == 45
    Path("corrections.csv").unlink()
    assert adapt(folder, out) == 0
    assert "have changed" not in capsys.readouterr().out and contents(folder) == before


def test_a_reviews_labels_go_into_the_next_round(site):
    folder, out = site
    words = ["predict", "out/model", str(folder / "red"), "--out", "p.csv", "--max-review", "0.2"]
    assert main([*words, "--review", "review.html"]) == 0
    shown = json.loads(re.search("const images = (.*);", Path("review.html").read_text())[1])
    rows = [{"path": each["path"], "label": "other", "content_id": each["id"]} for each in shown]
    assert adapt(folder, out, "--labels", write_table("labels.csv", rows)) == 0
    assert verdict_of(out)["labels"]["given"] == len(shown) in (11, 12)


def test_a_new_class_is_added_once_it_is_confirmed_and_goes_on_to_the_next_site(site, capsys):
    (folder, out), fresh = site, draw_foxes(Path("next/blue"), 20, 1)
    table = write_table("labels.csv", true_labels(folder))
    assert adapt(folder, out, "--labels", table) == 2
    assert "add --new-class=fox" in capsys.readouterr().err
    assert adapt(folder, out, "--new-class", "wolf") == 2
    assert "'wolf' needs 3 labelled" in capsys.readouterr().err
    assert adapt(folder, out, "--labels", table, "--new-class", "fox") == 0
    assert adapt(folder, out, "--require", "recall:fox=0.5") == 0
    model, verdict = api.load_model(out / "model"), verdict_of(out)
    assert model.classes == ("cat", "dog", "eel", "fox")
    assert verdict["measured"]["adapted"]["accuracy"]["value"] > 0.9
    assert np.mean([each.class_name == "fox" for each in model.predict(fresh, unknown=0.99)]) > 0.8
    assert json.loads((out / "model/model.json").read_text())["coverage"]["measured_on"] == "target"

    for file in folder.glob("red/[cde]*/*"):
        shutil.copy(file, "next/blue")
    api.adapt("next", "blue", "later", {"train.steps": 5}, start_from=out / "model")
    found = api.load_model("later/model").predict(fresh)
    assert np.mean([each.class_name == "fox" for each in found]) > 0.8


def test_a_model_that_is_too_slow_is_distilled_and_measured_anew(site, capsys, monkeypatch):
    """A clock is not to be relied on here, so the time is taken to follow the input's area."""
    monkeypatch.setattr(
        "msda_dist.adapt.shrinking.milliseconds_per_image",
        lambda network: float(np.prod(network.architecture_.height_width)) / 100,
    )
    folder, out = site
    keys = "backbone=small_cnn", "image_size=12", "steps=80", "lr=0.003"
    student, teacher = [f"stages.distillation.{key}" for key in keys], verdict_of(out)
    assert adapt(folder, out, *student, "--max-ms", "1") == 2
    assert "The fastest takes 1.4 ms" in capsys.readouterr().err
    assert adapt(folder, out, *student, "--max-ms", "2") == 0
    verdict, model = verdict_of(out), api.load_model(out / "model")
    assert (verdict["candidate"], model.height_width) == ("distilled", (12, 12))
    lost = verdict["distilled"]
    assert (lost["teacher"], lost["after"]["ms"]) == (teacher["candidate"], 1.44)
    assert (out / "model/model.onnx").stat().st_size / 1e6 < lost["after"]["mb"]
    rows, before = (rows_of(each / "predictions.csv") for each in (out, folder.parent / "out"))
    answers = [each.class_name for each in model.predict(folder / row["path"] for row in rows)]
    assert answers == [row["class"] for row in rows]
    same = np.mean(np.equal(answers, [row["class"] for row in before]))
    assert lost["agreement"]["value"] == pytest.approx(same)
    assert verdict["estimate"]["accuracy"] == pytest.approx(same * teacher["estimate"]["accuracy"])

    table = write_table("labels.csv", true_labels(folder))
    assert adapt(folder, out, "--labels", table, "--new-class", "fox") == 0
    verdict, rows = verdict_of(out), rows_of(out / "predictions.csv")
    accuracy = np.mean([row["class"] == true_class(row["path"]) for row in rows])
    assert verdict["measured"]["candidates"].keys() >= {"distilled", "taught"}
    assert verdict["measured"]["adapted"]["accuracy"]["value"] == pytest.approx(accuracy)
    assert adapt(folder, out, "--max-ms", "100") == 0 and verdict_of(out)["candidate"] == "taught"


def test_a_limit_that_no_student_meets_is_refused_before_training_and_not_kept(images, capsys):
    words = "model.backbone=resnet10t", "model.pretrained=false", "data.image_size=16"
    assert adapt(images, "out", *words, "data.source_batch=4", "--max-mb", "1") == 2
    assert "the smallest has 7." in capsys.readouterr().err and not Path("out/trials").exists()
    assert json.loads(Path("out/plan.json").read_text())["max_mb"] is None
