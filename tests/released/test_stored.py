"""Runs in default folders, studies and folders of `msda adapt`, as releases stored them."""

import csv
import html
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from msda_dist import api
from msda_dist.adapt.label_log import LabelLog
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words, replaced
from msda_dist.job import training
from tests.jobs import logged, result_of, train
from tests.released.storing import (
    ADAPT,
    ADAPT_FROM,
    FROZEN,
    IN_DEFAULT_FOLDERS,
    LABELS,
    REVIEW,
    ROUNDS,
)
from tests.specs import findings_of, planned


def unpacking(kind):
    @pytest.fixture(
        params=sorted(Path(__file__).parent.glob(f"{kind}-*.zip")), ids=lambda p: p.stem
    )
    def fixture(request):
        shutil.unpack_archive(request.param)

    return fixture


studies, adapted = map(unpacking, ("studies", "adapt"))
remembering, towers = map(unpacking, ("remembering", "towers"))
labelled, features, defaults = map(unpacking, ("labelled", "features", "defaults"))
rounds, branches = map(unpacking, ("rounds", "branches"))
tuned, students = map(unpacking, ("tuned", "students"))


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def verdict_of(out):
    return json.loads(Path(out, "verdict.json").read_text())


def test_an_old_command_whose_defaults_are_unchanged_continues_with_its_fitted_groups():
    shutil.unpack_archive(Path(__file__).with_name("runs-2.zip"))
    (folder,) = Path("runs").resolve().glob("cmsda-*")
    run = training.run(config_from_words(IN_DEFAULT_FOLDERS["from a recipe"]))
    assert (run.folder, run.result["resumed_from_step"]) == (folder, 4)
    assert [line["step"] for line in logged(folder)] == [1, 2, 3, 4, 5, 6]


def test_a_study_keeps_its_trials_and_its_search_and_trains_only_what_it_lacks(studies, capsys):
    before = findings_of()
    planner, study = planned("study.yaml")
    assert study == before.study
    stopped, finished = (trial for _, _, trial in study.trials())
    config = replaced(planner.configs[stopped.name], {"run.dir": str(before.folder.of(stopped))})
    assert training.run(config).result["resumed_from_step"] == 4
    assert main(["tune", "study.yaml", "--out", "study"]) == 0
    assert "0 trials to run, 2 finished before" in capsys.readouterr().out
    assert not (before.folder.of(finished) / "checkpoints").exists()


@pytest.mark.parametrize("name", ["study", "table"])
def test_a_study_gives_the_table_that_it_gave_then(studies, name):
    findings = findings_of(name)
    *_, (row, _, trial) = findings.study.trials()
    accuracy = result_of(findings.folder.of(trial))["target"]["accuracy"]
    assert main(["report", name]) == 0
    lines = Path(name, "table.md").read_text().splitlines()
    assert any(row.method in line and f"{100 * accuracy:.1f}" in line for line in lines)
    assert config_from_words([f"{name}/best.yaml"]).method.name == row.method


def test_a_study_with_stored_defaults_has_nothing_left_to_run(defaults, capsys):
    assert main(["tune", "study.yaml", "--out", "study"]) == 0
    assert "0 trials to run, 1 finished before" in capsys.readouterr().out


def test_adapt_trains_nothing_again_and_comes_to_the_same_verdict(adapted, monkeypatch):
    before, then = verdict_of("adapt"), rows_of("adapt/predictions.csv")
    for name in "report.html", "predictions.csv":
        Path("adapt", name).unlink()
    monkeypatch.setattr(training, "run", lambda config: pytest.fail("It trained again."))
    assert main(ADAPT) == 0
    now = rows_of("adapt/predictions.csv")
    assert [(r["path"], r["class"]) for r in now] == [(r["path"], r["class"]) for r in then]
    assert [float(row["confidence"]) for row in now] == pytest.approx(
        [float(row["confidence"]) for row in then], abs=1e-3
    )
    assert verdict_of("adapt").keys() > before.keys(), "It was not written again."
    assert verdict_of("adapt")["verdict"] == before["verdict"]
    assert Path("adapt/report.html").exists()


def test_adapts_model_predicts_what_it_predicted_then(adapted):
    then = {row["path"]: row for row in rows_of("adapt/predictions.csv")}
    sample, model = rows_of("adapt/sample.csv"), api.load_model("adapt/model")
    assert len(sample) == 9
    for row in sample:
        (now,) = model.predict(Path("adapt", row["path"]))
        assert now.class_name == then[row["original"]]["class"]


def test_a_labelled_folder_goes_on_with_all_its_labels(labelled, monkeypatch):
    before = verdict_of("adapt")
    monkeypatch.setattr(training, "run", lambda config: pytest.fail("It trained again."))
    assert main([*ADAPT, "--labels", "mine.csv"]) == 0  # The last round corrected one of its rows.
    now = verdict_of("adapt")
    paths = {last.path: last.label for last in LabelLog(Path("adapt/labels.jsonl")).latest.values()}
    assert paths == LABELS
    assert now["labels"]["given"] == before["labels"]["given"] == len(LABELS)
    assert now["measured"]["labelled"] == len(LABELS)
    by_class = [sum(row) for row in now["measured"]["confusion"]]
    assert by_class == [[*LABELS.values()].count(name) for name in ("cat", "dog", "eel", "other")]


def test_the_record_of_written_files_still_guards_an_edited_one(labelled, capsys):
    with Path("adapt/model/README.md").open("a") as card:
        card.write("My note.")
    assert main(ADAPT) == 2
    assert "README.md has been changed" in capsys.readouterr().err


def test_deep_shards_and_a_feature_cache_give_the_model_that_they_gave_then(features, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    assert main(["shards", "verify", "deep"]) == 0
    assert api.evaluate("run", "deep")["accuracy"] == result_of("run")["target"]["accuracy"]
    train([*FROZEN, "run.dir=again"])
    now, then = ([line["loss"] for line in logged(run)] for run in ("again", "run"))
    assert now == pytest.approx(then, rel=1e-2)


def predicts_as_then(folder):
    model, rows = (
        api.load_model(folder),
        csv.DictReader(Path("predictions.csv").read_text().splitlines()),
    )
    for row in rows:
        assert model.predict(row["path"])[0].class_name == row["class"]
        assert model.familiarity(row["path"]) == pytest.approx(float(row["familiarity"]), abs=0.02)


def test_statistics_give_the_same_familiarity_and_their_folder_goes_on(remembering, monkeypatch):
    predicts_as_then("export")
    before = json.loads(Path("adapt/verdict.json").read_text())
    monkeypatch.setattr(training, "run", lambda config: pytest.fail("It trained again."))
    assert main(ADAPT_FROM) == 0
    assert json.loads(Path("adapt/verdict.json").read_text())["verdict"] == before["verdict"]


def test_statistics_without_groups_take_each_image_for_its_own_group(remembering):
    (reference, *_) = api.load_model("export").statistics.sites.values()
    images, groups, _, is_given = reference.grouping
    assert images == groups == reference.counts.sum() and not is_given
    assert not reference.correlations.any()


def test_a_vision_language_model_opens_without_its_backbones_files(towers):
    predicts_as_then("run")


def test_the_first_releases_model_says_what_it_lacks(adapted, capsys):
    predict = ["predict", "adapt/model", "adapt/sample", "--out", "p.csv"]
    assert main(predict) == 0
    assert Path("p.csv").read_text().startswith("path,class,confidence,status\n")
    assert "It has no familiarity" in capsys.readouterr().err
    again = ["adapt", "shards", "--target", "blue", "--out", "new", "--from", "adapt/model"]
    for words in [*predict, "--unknown"], ["drift", "adapt/model", "adapt/sample"], again:
        assert main(words) == 2
        assert "has no statistics.safetensors" in capsys.readouterr().err


def test_a_folder_keeps_its_trials_its_corrections_and_its_new_class(rounds, monkeypatch):
    before = verdict_of("adapt")
    monkeypatch.setattr(training, "run", lambda config: pytest.fail("It trained again."))
    assert main(ROUNDS) == 0
    now, plan = verdict_of("adapt"), json.loads(Path("adapt/plan.json").read_text())
    assert now["rehearsal"] == before["rehearsal"] and now["rehearsal"]["trials"]
    assert (plan["corrections"], plan["max_mb"]) == ([["blue/dog/2.png", "blue", "eel"]], 50)
    assert now["labels"]["given"] == 15
    assert api.load_model("adapt/model").classes == ("cat", "dog", "eel", "fox")


def test_a_model_hands_the_same_images_to_review_as_it_did_then(rounds):
    assert main([*REVIEW, "now.csv"]) == 0
    now, then = rows_of("now.csv"), rows_of("predictions.csv")
    assert {row["status"] for row in then} == {"ok", "abstained"}
    assert [row["best_guess"] for row in now] == [row["best_guess"] for row in then]
    # Processors round differently, and one image's confidence may be the threshold itself.
    assert sum(a["status"] != b["status"] for a, b in zip(now, then, strict=True)) <= 1
    for column in "p:fox", "familiarity":
        found, stored = ([float(row[column]) for row in rows] for rows in (now, then))
        assert found == pytest.approx(stored, abs=0.02)


def test_a_folder_keeps_its_fine_tuned_network_and_the_folds_that_judge_it(tuned, monkeypatch):
    then = verdict_of("adapt")["measured"]["candidates"]["fine_tuned"]
    Path("adapt/verdict.json").unlink()
    monkeypatch.setattr(training, "run", lambda config: pytest.fail("It trained again."))
    assert main(ROUNDS) == 0
    now = verdict_of("adapt")["measured"]["candidates"]["fine_tuned"]
    assert now["balanced_accuracy"] == pytest.approx(then["balanced_accuracy"])


def test_a_student_predicts_what_it_predicted_then(students):
    assert api.load_model("run").height_width == (12, 12)
    predicts_as_then("run")


def test_a_failed_run_gives_its_reason_and_its_last_checkpoint(branches):
    failure = json.loads(Path("failed/failure.json").read_text())
    assert main(["report", "failed"]) == 0
    assert failure["kind"] == "diverged"
    assert failure["reason"] in html.unescape(Path("failed/report.html").read_text())
    assert api.evaluate("failed", "shards")["step"] == 4


def test_a_stored_method_in_two_files_notices_an_edit_to_the_second(branches, monkeypatch):
    monkeypatch.setenv("MSDA_TRUST_METHOD", "1")
    again = ["train", "failed/config.yaml", "data.root=shards", "run.dir=failed"]
    again += "method.name=spiking.py", "method.discriminator_width=8"  # The file has moved.
    assert main(again) == 1  # It goes on, and diverges as it did then.
    Path("spike.py").write_text("SIZE = 0.0\n")
    assert main(again) == 2


def test_a_stopped_branch_continues_to_the_weights_that_it_reached_then(branches):
    result = train(["branch/config.yaml", "data.root=shards", "run.dir=branch"])
    assert (result["resumed_from_step"], result["parent"]["step"]) == (4, 2)
    now, then = (load_file(f"{run}/model.safetensors") for run in ("branch", "finished"))
    torch.testing.assert_close(now, then, rtol=1e-2, atol=1e-3)  # Processors round differently.
