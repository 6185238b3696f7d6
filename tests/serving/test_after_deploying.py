"""Unknown images, drift, new sites without the sources, and serving image files."""

import base64
import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import requests
import torch
from PIL import Image, ImageEnhance, ImageFilter
from safetensors.torch import load_file
from sklearn.metrics import confusion_matrix, roc_auc_score

from msda_dist import api
from msda_dist.cli import main
from msda_dist.job import training
from msda_dist.serving import image_model
from tests.jobs import free_port, learner_for, started, tiny, train
from tests.pictures import draw_domains

QUICK = {
    "train.steps": 30,
    "data.source_batch": 12,
    "data.target_batch": 8,
    "engine.precision": "fp32",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A model of `red`, with fresh images of it, and others that show a cross or nothing."""
    home, random = tmp_path_factory.mktemp("site"), np.random.default_rng(1)
    draw_domains(home / "images", {"blue": 60, "green": 60, "teal": 60, "red": 240})
    (home / "fresh").mkdir()
    for number, file in enumerate(sorted(home.glob("images/red/*/*"))[::2]):
        file.rename(home / f"fresh/{file.parent.name}-{number}.png")
    (home / "other").mkdir()
    for number in range(20):
        pixels = random.integers(0, 90, (16, 16, 3), np.uint8)
        pixels[:, 6:10, 2] += 160
        Image.fromarray(pixels).save(home / f"other/{number}.png")
    api.build_shards(home / "images", home / "shards")
    train(tiny(home / "shards", "method.name=cmsda_plus", "train.steps=60", f"run.dir={home}/run"))
    api.export(home / "run", home / "model")
    return home


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_unfamiliar_images_get_no_class_and_onnx_has_the_same_score(site):
    Image.new("RGB", (30, 20), "pink").save("blank.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).save(
        "noise.png"
    )
    places = [site / "fresh", site / "other", "blank.png", "noise.png"]
    assert (
        main(["predict", *map(str, [site / "model", *places]), "--out", "p.csv", "--unknown"]) == 0
    )
    rows = rows_of("p.csv")
    assert np.mean([row["status"] == "ok" for row in rows[:120]]) > 0.88
    assert {(row["status"], row["class"]) for row in rows[120:]} == {("unknown", "")}
    model, paths = api.load_model(site / "model"), [row["path"] for row in rows]
    pixels = np.float32([Image.open(p).resize((16, 16)) for p in paths]).transpose(0, 3, 1, 2) / 255
    session = onnxruntime.InferenceSession(site / "model/model.onnx")
    for found in session.run(["familiarity"], {"images": pixels})[0], model.familiarity(paths):
        assert found == pytest.approx([float(row["familiarity"]) for row in rows], abs=0.01)
    assert "never images" in (site / "model/README.md").read_text()
    with pytest.raises(api.InputError, match="between 0 and 1"):
        model.predict(paths, 95)


def test_the_command_the_api_eval_and_mlflow_give_the_same_answers(site):
    shutil.copytree(site / "images/red", "open/red")
    shutil.copytree(site / "other", "open/red/cross")
    for file in site.glob("images/green/cat/*"):  # Some answers must be wrong.
        shutil.copy(file, f"open/red/dog/green-{file.name}")
    api.build_shards("open", "shards")
    assert main(["predict", str(site / "model"), "open", "--out", "p.csv", "--unknown"]) == 0
    rows = rows_of("p.csv")
    files, answers = [Path(row["path"]) for row in rows], [row["class"] for row in rows]
    confidences, familiarity = (
        pytest.approx([float(row[column]) for row in rows], abs=1e-5)
        for column in ("confidence", "familiarity")
    )
    assert set(answers) == {"", "cat", "dog", "eel"}

    model = api.load_model(site / "model")
    from_api = model.predict(files, unknown=0.95)
    assert [prediction.class_name for prediction in from_api] == answers
    assert [prediction.confidence for prediction in from_api] == confidences

    table = {"image": [file.read_bytes() for file in files]}
    served = image_model._load_pyfunc(site / "model").predict(table, {"unknown": 0.95})
    assert list(served["class"]) == answers
    assert list(served["status"]) == [row["status"] for row in rows]
    assert (list(served["confidence"]), list(served["familiarity"])) == (confidences, familiarity)

    scores = api.evaluate(site / "model", "shards", "red")
    truth = np.array([file.parts[2] for file in files])
    correct = np.array([answer or "cross" for answer in answers]) == truth
    cat, cross, dog, eel = (correct[truth == name].mean() for name in np.unique(truth))
    assert scores["unknown_found"] == pytest.approx(cross)
    assert scores["known_accuracy"] == pytest.approx((cat + dog + eel) / 3)
    assert scores["h_score"] == pytest.approx(2 / (3 / (cat + dog + eel) + 1 / cross))
    auroc = roc_auc_score(truth != "cross", served["familiarity"])
    assert scores["auroc"] == pytest.approx(auroc, abs=1e-3)
    likeliest = [prediction.class_name for prediction in model.predict(files)]
    expected = confusion_matrix(truth, likeliest, labels=list(scores["classes"]))
    assert scores["confusion"] == expected.tolist()


def test_an_error_comes_before_unknown_and_unknown_before_abstaining(site):
    Path("broken.png").write_text("no image")
    places = "broken.png", site / "other/0.png", site / "fresh"
    flags = "--out", "p.csv", "--unknown", "--abstain-below", "1"
    assert main(["predict", *map(str, [site / "model", *places, *flags])]) == 0
    broken, cross, *fresh = (row["status"].partition(":")[0] for row in rows_of("p.csv"))
    assert (broken, cross) == ("error", "unknown") and "abstained" in fresh


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda image: image.filter(ImageFilter.GaussianBlur(1)), "sharpness"),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.8), "brightness"),
    ],
)
def test_drift_has_its_reason_its_images_and_an_exit_status(site, capsys, change, expected):
    Path("new").mkdir()
    for number, file in enumerate(sorted((site / "fresh").iterdir())):
        (change if number % 2 else Image.Image.copy)(Image.open(file)).save(f"new/{number}.png")
    Path("new/broken.png").write_text("no image")
    assert main(["drift", str(site / "model"), "new", "--json"]) == 4
    found = json.loads(capsys.readouterr().out)
    assert found["drifted"] and expected in [reason["kind"] for reason in found["reasons"]]
    assert all(int(Path(path).stem) % 2 for path in found["most_changed"]) and found["next"]
    assert found["images"] == 120 and "broken.png" in found["warnings"][0]


def test_fresh_images_have_not_drifted_and_one_class_of_them_has(site, capsys):
    assert main(["drift", str(site / "model"), str(site / "fresh")]) == 0
    assert "Not drifted" in capsys.readouterr().out
    (reason,) = api.drift(site / "model", list(site.glob("fresh/dog*")))["reasons"]
    assert "'dog' is 100%" in reason["text"]
    assert api.drift(site / "model", site / "images/green")["drifted"]
    with pytest.raises(api.InputError, match="Give 20 at least"):
        api.drift(site / "model", list(site.glob("fresh/*"))[:5])


def test_a_table_of_groups_makes_each_one_piece_of_evidence(site, capsys):
    """Twelve fresh images, each filmed 30 times with a little noise: too often for copies."""
    random, rows = np.random.default_rng(0), []
    Path("frames").mkdir()
    for file in sorted((site / "fresh").iterdir())[::10]:
        for frame in range(30):
            pixels = np.asarray(Image.open(file)) + random.integers(-1, 2, (16, 16, 3))
            rows.append(f"frames/{file.stem}-{frame}.png;{file.stem}")
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(rows[-1].split(";")[0])
    Path("new.csv").write_text("\r\n".join(["Path;Group", *rows, "gone.png;a"]), "utf-8-sig")
    assert main(["drift", str(site / "model"), "frames"]) == 4
    assert "Give a table with the columns" in capsys.readouterr().out
    of_copies = api.drift(site / "model", list(Path("frames").glob("*-1?.png")))
    assert (of_copies["drifted"], of_copies["images"], of_copies["copies"]) == (False, 120, 108)
    assert main(["drift", str(site / "model"), "new.csv"]) == 0
    said = capsys.readouterr()
    assert "360 images in 12 group(s)" in said.out and "gone.png" in said.err
    for file in Path("frames").iterdir():
        ImageEnhance.Brightness(Image.open(file)).enhance(0.5).save(file)
    found = api.drift(site / "model", "new.csv")
    assert found["drifted"] and [group["images"] for group in found["by_group"]] == [30] * 12
    assert main(["drift", str(site / "model"), "new.csv"]) == 4
    assert f"groups:\n  {found['by_group'][0]['name']}: 30 image(s)" in capsys.readouterr().out
    Path("new.csv").write_text("\n".join(["file;slide number", *rows]))
    with pytest.raises(api.InputError, match="names the columns `path` and `group`"):
        api.drift(site / "model", "new.csv")


def test_a_run_starts_from_all_of_a_model_or_says_what_it_leaves(shards, capsys):
    words = "model.frozen=true", "method.name=source_only"
    train(tiny(shards, *words))
    state = learner_for(tiny(shards, *words, "model.pretrained=run")).method.state_dict()
    assert all(torch.equal(state[n], t) for n, t in load_file("run/model.safetensors").items())
    api.build_shards(draw_domains(Path("in"), classes=("cat", "dog", "fox")), "other")
    train(tiny("other", *words, "model.pretrained=run", "run.dir=second"))
    assert "leaves its classifier: only one of the two models has" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["method.name=cmsda", "model.frozen=true"])
def test_a_new_site_needs_only_the_model_and_has_its_rounds(site, kind, monkeypatch, capsys):
    train(tiny(site / "shards", "method.name=source_only", "train.steps=60", kind))
    shutil.copytree(site / "fresh", "in/lab")
    verdict = api.adapt("in", "lab", "out", QUICK, start_from="run")
    assert verdict["data_notes"] == [] and list(verdict["resemblance"]) == ["blue", "green", "teal"]
    rows, model = rows_of("out/predictions.csv"), api.load_model("out/model")
    found = [answer.class_name for answer in model.predict(f"in/{row['path']}" for row in rows)]
    assert found == [row["class"] for row in rows]
    assert np.mean([row["class"] == row["path"][4:7] for row in rows]) > 0.9
    assert "for `lab`" in Path("out/model/README.md").read_text()
    assert api.drift(model, "in/lab")["site"] == "lab" and not api.drift(model, "in/lab")["drifted"]

    shutil.rmtree("run")
    monkeypatch.setattr(training, "run", lambda config: pytest.fail("It trained again."))
    labels = (f"{row['path']},{row['original'][4:7]}" for row in rows_of("out/sample.csv")[:30])
    Path("out/sample.csv").write_text("\n".join(["path,label", *labels]))
    verdict = api.adapt("in", "lab", "out")
    assert (verdict["candidate"], verdict["measured"]["labelled"]) == ("taught", 30)
    for words, expected in [
        (["--from", str(site / "model")], "was not begun from that model"),
        (["--from", "out/model"], "is inside"),
        (["model.backbone=x"], "the model decides model.backbone"),
    ]:
        assert main(["adapt", "in", "--target", "lab", "--out", "out", *words]) == 2
        assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    "network",
    [{"model.backbone": "small_cnn", "train.steps": 80}, pytest.param({}, marks=pytest.mark.slow)],
)
def test_two_new_sites_give_one_model_and_a_verdict_each(network):
    draw_domains(Path("in"), {"blue": 40, "green": 30, "red": 30, "teal": 40})
    verdict = api.adapt("in", ["red", "teal"], "out", QUICK | network)
    assert {n: entry["images"] for n, entry in verdict["sites"].items()} == {"red": 30, "teal": 40}
    assert verdict["sites"]["teal"]["verdict"] != "uncertain"
    assert {n: entry["count"] for n, entry in verdict["old_sites"].items()} == {
        "blue": 4,
        "green": 3,
    }
    labels = (f"{row['path']},{row['original'].split('/')[1]}" for row in rows_of("out/sample.csv"))
    Path("out/sample.csv").write_text("\n".join(["path,label", *labels]))
    verdict = api.adapt("in", "Teal, red", "out")
    assert [entry["measured"]["labelled"] for entry in verdict["sites"].values()] == [30, 40]
    card = Path("out/model/README.md").read_text()
    assert all(f"| `{name}` |" in card for name in ("blue", "green", "red", "teal"))
    assert api.drift("out/model", "in/teal")["site"] == "teal"
    assert api.drift("out/model", "in/teal", site="red")["drifted"]


def test_a_run_scores_each_of_two_targets_unless_a_domain_has_that_name(shards):
    result = train(tiny(shards, "data.target=red,green"))
    sites = {name: entry["accuracy"] for name, entry in result["target"]["sites"].items()}
    assert sites == api.evaluate("run")["sites"]
    assert sites["red"] == api.evaluate("run", domain="red")["accuracy"]
    api.build_shards(draw_domains(Path("in"), {"a": 20, "b": 20, "a,b": 12}), "odd")
    assert train(tiny("odd", "data.target=a,b", "run.dir=odd run"))["target"]["count"] == 12


def test_mlflows_own_server_answers_a_jpeg_with_its_class(site):
    address = api.export(site / "model", register="site", takes="images")
    Image.open(next(site.glob("fresh/dog*"))).save("dog.jpg", quality=100, subsampling=0)
    files = [Path("dog.jpg").read_bytes(), (site / "other/0.png").read_bytes(), b"no image"]
    body = {"dataframe_records": [{"image": base64.b64encode(file).decode()} for file in files]}
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    serve = f"models serve -m {address} --env-manager=local -h 127.0.0.1 -p {port}".split()
    env = {"MLFLOW_TRACKING_URI": f"sqlite:///{Path.cwd()}/runs/mlflow.db"}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with started([sys.executable, "-m", "mlflow", *serve], env=env) as server:
        server.until(lambda: "Uvicorn running" in server.output)
        answer = requests.post(
            f"{url}/invocations", json=body | {"params": {"unknown": 0.99}}, timeout=60
        )
        columns = {"inputs": {"image": [body["dataframe_records"][0]["image"]]}}
        other = requests.post(f"{url}/invocations", json=columns, timeout=60)
    assert answer.ok and other.json()["predictions"][0]["class"] == "dog", answer.text
    dog, cross, broken = answer.json()["predictions"]
    model = api.load_model(site / "model")
    assert (dog["class"], dog["confidence"]) == pytest.approx(
        tuple(*model.predict("dog.jpg")), abs=1e-4
    )
    assert dog["class"] == "dog"
    assert dog["familiarity"] == pytest.approx(model.familiarity("dog.jpg")[0], abs=0.01)
    assert (cross["status"], broken["status"][:6]) == ("unknown", "error:")
