"""`msda adapt`, from folders to a verdict, and on to the user's labels."""

import itertools
import json
import os
import re
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pytest
from PIL import Image

from msda_dist.adapt import without_labels
from msda_dist.adapt.label_log import LabelLog
from msda_dist.adapt.preparing import Request, set_up
from msda_dist.api import load_model
from msda_dist.cli import main
from msda_dist.job import training
from msda_dist.progress import no_progress
from msda_dist.serving import image_model
from msda_dist.stages.linear_probe import PROBES
from tests.adapt.labelling import rows_of, write_table
from tests.jobs import finish, result_of, same_weights, torchrun
from tests.pictures import contents, draw_domains

QUICK = (
    *("model.backbone=small_cnn", "train.steps=60", "data.source_batch=12", "data.target_batch=8"),
    "engine.precision=fp32",
)


def adapt(folder, out, *more):
    return main(["adapt", str(folder), "--target", "red", "--out", str(out), *map(str, more)])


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
    assert verdict["estimate"]["is_estimate"] and verdict["usable"]
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == pytest.approx([each.confidence for each in predicted], abs=1e-4)
    accuracy = np.mean([row["class"] == true_class(row["path"]) for row in rows])
    assert verdict["estimate"]["low"] <= accuracy <= verdict["estimate"]["high"]
    assert verdict["reasons"][0] in (finished / "model/README.md").read_text()
    assert sum(verdict["resemblance"].values()) == pytest.approx(1)
    assert verdict["reasons"][0].replace("'", "&#39;") in (finished / "report.html").read_text()


def test_a_stopped_run_continues_and_the_targets_folders_change_nothing(
    finished, images, monkeypatch
):
    flat = shutil.copytree(images, Path("flat"))
    for file in list(flat.glob("red/*/*")):
        file.rename(flat / "red" / file.name)
    run = training.run

    def pausing(folder, config, **more):
        return run(config, 20 if config.run.dir.endswith(folder) else None, **more)

    for folder, words in ("trials/small_cnn-colour", QUICK), ("out/adapted", ()):
        with monkeypatch.context() as patch:
            patch.setattr(training, "run", partial(pausing, folder))
            assert adapt(flat, "out", *words) == 3
        assert adapt(flat, "out", "train.steps=7") == 2
    assert adapt(flat, "out") == 0
    assert result_of("out/adapted")["resumed_from_step"] == 20
    assert same_weights("out/model", finished / "model")
    assert verdict_of("out") == verdict_of(finished)


def true_class(path):
    return path.split("/")[1]


def fill_in(out, count=None, label=true_class):
    """As a spreadsheet saves it, sorted otherwise."""
    rows = rows_of(out / "sample.csv")[:count]
    lines = [f"{r['original']};{r['path']}; {label(r['original']).upper()} " for r in rows[::-1]]
    saved = "\r\n".join(["Original;Path;Label", *lines]).encode("utf-8-sig")
    (out / "sample.csv").write_bytes(saved)
    return saved


def says_everywhere(out, status):
    words, tone = {
        "ready": ("Ready", "good"),
        "needs_labels": ("Needs labels", "doubtful"),
        "not_usable": ("Not usable", "bad"),
    }[status]
    verdict = verdict_of(out)
    assert (verdict["status"], verdict["usable"]) == (status, status != "not_usable")
    assert f'class="glance {tone}">\n<p>{words}:' in (out / "report.html").read_text()
    assert f"**{words}** (`{status}`)" in (out / "model/README.md").read_text()


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(training, "run", lambda *_, **__: pytest.fail("It trained again."))
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: pytest.fail("It traced again."))


def test_labels_teach_the_export_and_reach_its_card_and_the_registry(out, images, no_training):
    """The labels turn the classes round, so only they can have taught it."""
    turned = {"cat": "dog", "dog": "eel", "eel": "cat"}
    rows = rows_of(out / "sample.csv")
    assert all(
        (out / r["path"]).read_bytes() == (images / r["original"]).read_bytes() for r in rows
    )
    saved = fill_in(out, 21, lambda path: turned[true_class(path)])
    assert adapt(images, out) == 0
    assert (out / "sample.csv").read_bytes() == saved
    verdict, rest = verdict_of(out), [row["original"] for row in rows[21:]]
    assert (verdict["candidate"], verdict["labels"]["trained_on"]) == ("taught", 21)
    assert verdict["measured"][verdict["model"]]["accuracy"]["value"] > 0.7
    pixels = np.float32([Image.open(images / path) for path in rest]).transpose(0, 3, 1, 2) / 255
    found = onnxruntime.InferenceSession(out / "model/model.onnx").run(None, {"images": pixels})[1]
    assert [sorted(turned)[n] for n in found.argmax(1)] == [turned[true_class(p)] for p in rest]
    assert "measured on 21 labels" in (out / "model/README.md").read_text()
    assert "of your 21 labelled images wrong" in (out / "report.html").read_text()
    assert verdict["estimate"] is None and "estimate" not in (out / "model/README.md").read_text()
    says_everywhere(out, "ready")

    assert main(["export", str(out / "model"), "--register", "site"]) == 0
    client = mlflow.MlflowClient(*[f"sqlite:///{Path.cwd()}/runs/mlflow.db"] * 2)
    tags = client.get_model_version("site", "1").tags
    assert (tags["verdict"], tags["target_labels"]) == (verdict["verdict"], "21")


def test_a_required_recall_sets_a_threshold_that_every_way_of_predicting_has(
    out, images, no_training
):
    """Two dogs are labelled as cats, and only a lower threshold finds them."""
    disguised = {"red/dog/1.png", "red/dog/4.png"}
    fill_in(out, label=lambda path: "cat" if path in disguised else true_class(path))
    assert adapt(images, out, "--require", "recall:cat=1") == 5
    verdict, rows = verdict_of(out), rows_of(out / "predictions.csv")
    (threshold,) = verdict["thresholds"]
    assert threshold["recall_before"]["value"] < threshold["recall"]["value"] == 1
    assert threshold["precision"]["value"] <= threshold["precision_before"]["value"]
    assert "threshold of 'cat' was lowered" in (out / "model/README.md").read_text()
    assert (out / "report.html").read_text().count("<polyline") == 3
    assert verdict["measured"]["ranking"]["eel"]["auroc"]
    classes, files = [row["class"] for row in rows], [images / row["path"] for row in rows]
    assert all(row["class"] == "cat" for row in rows if row["path"] in disguised)
    assert [each.class_name for each in load_model(out / "model").predict(files)] == classes
    pixels = np.float32(list(map(Image.open, files))).transpose(0, 3, 1, 2) / 255
    found = onnxruntime.InferenceSession(out / "model/model.onnx").run(None, {"images": pixels})[1]
    assert [("cat", "dog", "eel")[n] for n in found.argmax(1)] == classes
    served = image_model._load_pyfunc(out / "model").predict({"image": map(Path.read_bytes, files)})
    assert served["class"].tolist() == classes


def test_labels_that_cannot_be_learnt_are_not_measured_as_learnt(out, images, no_training):
    """Every eel is rare and in disguise: it is an arbitrary cat or dog."""
    arbitrary = {"red/cat/0.png", "red/dog/1.png", "red/cat/3.png"}
    fill_in(out, label=lambda p: "eel" if p in arbitrary else true_class(p).replace("eel", "other"))
    assert adapt(images, out) == 0
    verdict = verdict_of(out)
    assert (verdict["usable"], verdict["verdict"]) == (False, "uncertain")
    assert "'eel'" in verdict["reasons"][0]


def test_a_model_at_chance_is_not_usable_whatever_is_required(out, images, capsys, monkeypatch):
    """The round also reuses the verdict that was made without labels."""
    monkeypatch.setattr(without_labels, "judge", lambda *_: pytest.fail("It judged again."))
    fill_in(out, label=lambda path: "dog" if int(Path(path).stem) // 3 % 4 == 1 else "cat")
    assert adapt(images, out, "--require", "accuracy=0.1") == 5
    says_everywhere(out, "not_usable")
    said = capsys.readouterr().out
    assert "Not usable (status: not_usable)" in said and "always 'cat' has 76% and 50%" in said
    assert "| `always 'cat'` | 76% | 50% |" in (out / "model/README.md").read_text()


@pytest.mark.slow
def test_sources_that_cannot_be_learnt_give_no_usable_model():
    source = draw_domains(Path("in"), {"blue": 300, "red": 12})
    random = np.random.default_rng(0)
    for file in sorted(source.glob("blue/*/*")):
        file.rename(source / "blue" / random.choice(["cat", "dog", "eel"]) / file.name)
    assert adapt(source, "out", *QUICK, "train.steps=10") == 0
    says_everywhere(Path("out"), "not_usable")
    assert "held-out images it is not clearly better" in verdict_of("out")["reasons"][0]


@pytest.mark.slow
def test_what_is_required_sets_the_status_and_an_undecided_sample_grows(capsys):
    source, out = draw_domains(Path("in"), {"blue": 90, "red": 150}), Path("out")
    assert adapt(source, out, *QUICK, "--require", "accuracy=0.5") == 5
    says_everywhere(out, "needs_labels")
    fill_in(out)
    assert adapt(source, out, "--require", "accuracy=0.9", "--require", "recall:cat=70%") == 0
    says_everywhere(out, "ready")
    assert len(rows_of(out / "sample.csv")) == 100
    assert adapt(source, out, "--require", "accuracy=0.97") == 5
    says_everywhere(out, "needs_labels")
    assert "it has gained 50 image(s)" in capsys.readouterr().out


@pytest.mark.slow
def test_picked_labels_that_would_do_harm_leave_the_model_as_it_was():
    source, out = draw_domains(Path("in"), {"blue": 90, "red": 300}), Path("out")
    assert adapt(source, out, *QUICK) == 0
    before, model = verdict_of(out), shutil.copytree(out / "model", "before")
    sampled = {row["original"] for row in rows_of(out / "sample.csv")}
    others = [row for row in rows_of(out / "predictions.csv") if row["path"] not in sampled]
    commonest = statistics.mode(row["class"] for row in others)
    picked = [row["path"] for row in others if row["class"] == commonest][:20]
    label = "dog" if commonest == "cat" else "cat"
    write_table("mine.csv", [{"path": path, "label": label} for path in picked])
    assert adapt(source, out, "--labels", "mine.csv") == 0
    verdict = verdict_of(out)
    assert same_weights(out / "model", model) and verdict["estimate"] == before["estimate"]
    assert verdict["labels"] == {"given": 20, "trained_on": 0}
    assert "may be worse" in verdict["chosen_because"][-1]


def test_other_labels_train_and_do_not_measure_and_more_are_added(images, capsys):
    source = draw_domains(Path("in"), {"blue": 30, "red": 130})
    for number in range(3):
        shutil.copy(source / "blue/cat" / f"{3 * number}.png", source / f"red/cat/copy{number}.png")
    out = Path("out")
    assert adapt(source, out, *QUICK, "train.steps=20") == 0
    assert "3 target image(s) are in a source" in capsys.readouterr().out
    sampled = {row["original"] for row in rows_of(out / "sample.csv")}
    others = [row["path"] for row in rows_of(out / "predictions.csv") if row["path"] not in sampled]
    assert len(sampled) == 100 and sum("copy" in path for path in others) == 3

    saved = fill_in(out, 60)
    Path("mine.csv").write_text(
        "path,label\n" + "".join(f"{p},{true_class(p)}\n" for p in others[:9])
    )
    assert adapt(source, out, "--labels", "mine.csv", "--more", 5) == 0
    table = (out / "sample.csv").read_bytes()
    added = [line.split(";")[0] for line in table.removeprefix(saved).decode().split()]
    assert len(added) == 5 and set(added) <= set(others[9:])
    verdict = verdict_of(out)
    assert (verdict["labels"]["trained_on"], verdict["measured"]["labelled"]) == (69, 60)
    assert "fine_tuned" in verdict["measured"]["candidates"]


def test_changed_data_is_trained_on_again_and_labels_stay_with_their_images(out, images, capsys):
    source = shutil.copytree(images, Path("in"))
    fill_in(out)
    shutil.rmtree(source / "green")
    (source / "blue/fox").mkdir()
    (source / "blue/cat/0.png").rename(source / "blue/fox/0.png")
    (source / "red/cat/0.png").unlink()
    Image.open(source / "blue/dog/1.png").rotate(180).save(source / "red/dog/new.png")
    assert adapt(source, out) == 0
    said = capsys.readouterr().out
    assert "have changed: blue, green, red" in said and "1 label(s) are kept but not used" in said
    model, rows = load_model(out / "model"), rows_of(out / "predictions.csv")
    assert model.classes == ("cat", "dog", "eel", "fox")
    predicted = model.predict(source / row["path"] for row in rows)
    assert [row["class"] for row in rows] == [each.class_name for each in predicted]
    assert np.mean([row["class"] == true_class(row["path"]) for row in rows]) > 0.9
    assert list(verdict_of(out)["resemblance"]) == ["blue"]
    assert verdict_of(out)["labels"]["trained_on"] == 24
    assert "red/dog/new.png" in (out / "sample.csv").read_text().splitlines()[-1]


def test_two_ranks_share_frozen_features_and_odd_names_stay_text():
    source = draw_domains(Path("in"), classes=("$\\frac$", "=b", "$x^$"))
    words = ["adapt", str(source), "--target", "red", "--out", "out", "model.frozen=true", *QUICK]
    words += ["data.image_size=20", "train.steps=4"]
    assert finish(torchrun(2, words, "msda_dist")).count("Verdict:") == 1
    assert result_of("out/adapted")["engine"]["ranks"] == 2
    rows = rows_of("out/predictions.csv")
    predicted = load_model("out/model").predict(source / row["path"] for row in rows)
    assert [row["class"].lstrip("'") for row in rows] == [each.class_name for each in predicted]
    assert verdict_of("out")["candidate"] not in ("source_only", "adapted")


@pytest.mark.slow
def test_one_runs_outputs_never_reach_another_with_the_same_weights_but_other_statistics(
    images, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    words = ["adapt", str(images), "--target", "red", *QUICK, "run.snapshot_images=4"]
    finish(torchrun(2, [*words, "--out", "first", "train.final_statistics=target"], "msda_dist"))
    finish(torchrun(2, [*words, "--out", "second"], "msda_dist"))
    rows = rows_of("second/guesses.csv")
    fresh = load_model("second/source_only").predict(images / row["path"] for row in rows)
    expected = pytest.approx([each.confidence for each in fresh], abs=1e-4)
    assert [float(row["confidence"]) for row in rows] == expected


@pytest.mark.slow
def test_names_with_line_breaks_or_alike_but_for_their_case_go_through_a_round():
    source = draw_domains(Path("in"), classes=("two\nlines", "dog", "eel"))
    for old, new in ("1", "a\nb"), ("4", "same"), ("7", "SAME"), ("10", " c\r"):
        (source / f"red/dog/{old}.png").rename(source / f"red/dog/{new}.png")
    out = Path("out")
    assert adapt(source, out, *QUICK, "train.steps=10") == 0
    rows = rows_of(out / "sample.csv")
    write_table(out / "sample.csv", [row | {"label": true_class(row["original"])} for row in rows])
    assert adapt(source, out) == 0
    assert verdict_of(out)["labels"]["given"] == 25


def with_stored_settings(out, settings):
    plan = json.loads((out / "plan.json").read_text())
    (out / "plan.json").write_text(json.dumps(plan | {"overrides": plan["overrides"] | settings}))


@pytest.mark.parametrize("name", ["moved/theirs.py", "moved.theirs", "package", "package.x:Y"])
def test_another_persons_plan_runs_no_code(out, images, capsys, monkeypatch, name):
    Path("package").mkdir()
    for file in out / "theirs.py", Path("package/__init__.py"):
        file.write_text("open('it ran', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    with_stored_settings(out, {"method.name": name})
    assert adapt(images, out) == 2
    assert not Path("it ran").exists()
    assert name == "package" or "MSDA_TRUST_METHOD=1" in capsys.readouterr().err


def test_another_persons_plan_names_no_other_place_to_write(out, images):
    elsewhere = {"tracking.uri": "sqlite:///theirs.db", "storage.cache_dir": "theirs"}
    with_stored_settings(out, elsewhere | {"tracking.enabled": True, "run.dir": "theirs"})
    config = set_up(Request(images, "red", out, {}), 1, no_progress, print).config("adapted")
    assert not config.tracking.enabled and "theirs" not in str(config.public())


@pytest.mark.parametrize("name", ["sample", "fits", "model", "adapted/metrics.jsonl", ".msda"])
def test_a_link_out_of_another_persons_folder_is_refused(out, images, capsys, name):
    (out / name).rename(elsewhere := Path("elsewhere").absolute())
    (out / name).symlink_to(elsewhere)
    assert adapt(images, out) == 2
    assert "writes nothing outside" in capsys.readouterr().err


def adapt_until_killed(images, out, renames):
    """The process ends with no clean-up, just before a rename. Returns whether it got so far."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    left = iter(range(renames))

    def count(event, arguments):
        if event == "os.rename" and next(left, None) is None:
            os._exit(9)

    try:
        sys.addaudithook(count)
        adapt(images, out)
    finally:
        os._exit(0)


@pytest.mark.slow
def test_a_kill_during_a_labelling_round_leaves_a_usable_folder(out, images):
    fill_in(out)
    assert adapt(images, whole := shutil.copytree(out, Path("whole"))) == 0
    for renames in itertools.count():
        killed = shutil.copytree(out, Path(f"killed {renames}"))
        if not adapt_until_killed(images, killed, renames):
            break
        model = load_model(killed / "model")
        assert model.predict(images / "red/cat/0.png")[0].class_name == "cat"
        assert (killed / "model/model.onnx").exists() and verdict_of(killed)
        assert len(LabelLog(killed / "labels.jsonl").labels) in (0, 25)
        if model.stored["verdict"]["measured"] and (killed / "report.html").exists():
            assert "measured with your labels" in (killed / "report.html").read_text()
        if renames % 8 == 1:
            assert adapt(images, killed) == 0
            assert verdict_of(killed) == verdict_of(whole)
            assert same_weights(killed / "model", whole / "model")
    assert renames > 10


@pytest.mark.slow
def test_photographs_take_the_default_path_to_a_good_model(real_data):
    """No key and no budget is given. The trials find that a frozen backbone serves best here."""
    for site in "aid", "ucm", "rsscn":
        for folder in sorted((real_data / "aerial" / site).iterdir()):
            (place := Path("in", site, folder.name)).mkdir(parents=True)
            for file in sorted(folder.iterdir())[:20]:
                shutil.copy(file, place)
    assert main(["adapt", "in", "--target", "ucm", "--out", "out"]) == 0
    verdict, rows = verdict_of("out"), rows_of("out/predictions.csv")
    assert re.search("dinov2|siglip", verdict["training"]) and "frozen" in verdict["training"]
    assert verdict["candidate"] in PROBES and verdict["usable"]
    predicted = load_model("out/model").predict(Path("in", row["path"]) for row in rows)
    assert [row["class"] for row in rows] == [each.class_name for each in predicted]
    assert np.mean([row["class"] == true_class(row["path"]) for row in rows]) > 0.9
    fill_in(Path("out"))
    assert (
        main(["adapt", "in", "--target", "ucm", "--out", "out", "--require", "accuracy=0.6"]) == 0
    )


def test_nothing_of_the_users_is_taken_or_replaced(out, images, capsys):
    with (out / "predictions.csv").open("a") as file:
        file.write("mine")
    before = contents(out)
    assert adapt(images, out) == adapt(images, out / "source_only") == 2
    assert contents(out) == before
    assert "predictions.csv has been changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "table", "expected"),
    [
        (["train.steps=5"], "", "train.steps: was 60, is now 5"),
        (["--gentle"], "", "other settings (--gentle)"),
        (["run.dir=x"], "", "Give --out"),
        (["train.stepz=5"], "", "Did you mean 'train.steps'"),
        (["--target", "rde"], "", "--target: Unknown domain 'rde'. Did you mean 'red'"),
        (["--target", "blue"], "", "was begun with other settings"),
        (["--out", "."], "", "is not empty"),
        (["--labels", "a.csv"], "sample/001.png,dgo", "line 2: Unknown class 'dgo'"),
        (["--labels", "a.csv"], "sample/026.png,dog", "is not an image of 'red'"),
        (["--labels", "a.csv"], "sample/001.png,", "has no labels"),
        (["--require", "recall:dgo=0.9"], "", "--require: Unknown class 'dgo'"),
        (["--out", "new", "method.name=oracle"], "", "needs the target's labels"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(out, images, capsys, words, table, expected):
    Path("a.csv").write_text(f"path,label\n{table}")
    before = verdict_of(out)
    assert adapt(images, out, *words) == 2
    assert expected in capsys.readouterr().err
    assert verdict_of(out) == before


def test_the_trials_are_on_a_held_out_source_and_the_final_runs_go_on_from_the_best(finished):
    rehearsal = verdict_of(finished)["rehearsal"]
    assert (rehearsal["held_out_source"], rehearsal["images"]) == ("green", 40)
    assert [trial["name"].removeprefix("small_cnn") for trial in rehearsal["trials"]] == [
        *("", "-longer", "-colour", "-adapted", "-fourier")
    ]
    # The class is a bar's height in the image, which a turn changes and a mirror does not.
    assert rehearsal["augmentation"]["flips"] and not rehearsal["augmentation"]["turns"]
    (start,) = (finished / "trials").glob("*/")
    trial, first, second = (
        json.loads((run / "run.json").read_text())["config"]
        for run in (start, finished / "source_only", finished / "adapted")
    )
    assert (trial["data.sources"], trial["data.target"]) == (["blue"], "green")
    assert first["data.sources"] == ["blue", "green"] and first["augment.flip"]
    assert Path(first["model.pretrained"]).parent == start
    assert Path(second["model.pretrained"]).parent == finished / "source_only"


def test_another_persons_plan_names_no_trial_outside_its_folder(out, images, capsys):
    plan = json.loads((out / "plan.json").read_text())
    plan["decision"]["start"]["trial"] = "../../elsewhere"
    (out / "plan.json").write_text(json.dumps(plan))
    assert adapt(images, out) == 2 and "is damaged" in capsys.readouterr().err


def test_a_larger_budget_goes_on_from_the_model_that_is_there(images, capsys):
    words = [word for word in QUICK if "steps" not in word]
    out = Path("out")
    assert adapt(images, out, *words, "--minutes", 0.5) == 0
    first, trials = shutil.copytree(out / "source_only", "first"), contents(out / "trials")
    assert adapt(images, out, "--minutes", 0.6) == 0
    assert same_weights(out / "earlier", first) and not same_weights(out / "source_only", first)
    config = json.loads((out / "source_only/run.json").read_text())["config"]
    assert Path(config["model.pretrained"]).parent == (out / "earlier").resolve()
    assert contents(out / "trials") == trials
    assert adapt(images, out, "--minutes", 0.5) == 2
    assert "can only be raised" in capsys.readouterr().err


def striped(folder, domains):
    """Only at the site `red` does the class show, in the direction of faint stripes."""
    random = np.random.default_rng(0)
    for domain, count in domains.items():
        for number in range(count):
            pixels, label = random.integers(60, 160, (16, 16, 3), np.uint8), number % 2
            if domain == "red":
                (pixels if label else pixels.swapaxes(0, 1))[random.integers(2) :: 2] += 24
            else:
                pixels[..., label] += 90
            (path := folder / domain / "ab"[label] / f"{number}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(pixels).save(path)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("are_true", [True, False])
def test_labels_fine_tune_the_network_if_that_helps_and_otherwise_it_says_so(are_true):
    source, out = striped(Path("in"), {"blue": 80, "green": 80, "red": 400}), Path("out")
    words = "train.steps=200", "augment.operations=identity", "augment.turns=false"
    assert adapt(source, out, *QUICK, *words, "data.source_batch=48") == 0
    random, rows = np.random.default_rng(1), rows_of(out / "predictions.csv")
    labels = [true_class(r["path"]) if are_true else random.choice(["a", "b"]) for r in rows]
    pairs = zip(rows, labels, strict=True)
    write_table("all.csv", [{"path": row["path"], "label": label} for row, label in pairs])
    assert adapt(source, out, "--labels", "all.csv") == 0
    verdict = verdict_of(out)
    scores = {n: s["balanced_accuracy"] for n, s in verdict["measured"]["candidates"].items()}
    is_told = any(warning["kind"] == "labels_do_not_help" for warning in verdict["warnings"])
    if are_true:
        assert verdict["candidate"] == "fine_tuned" and not is_told
        assert scores["fine_tuned"] > max(0.8, scores["taught"] + 0.1)
    else:
        assert is_told and scores["fine_tuned"] < 0.6
