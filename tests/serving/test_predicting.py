import csv
import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from msda_dist import api
from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.subsets import stored_splits
from msda_dist.data.store import open_store
from msda_dist.serving.model import read_pixels
from tests.jobs import result_of
from tests.pictures import CLASSES


def predict(*words):
    assert main(["predict", *map(str, words), "--out", "out.csv"]) == 0
    with Path("out.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_predictions_on_files_give_the_runs_accuracy(run, images):
    rows = predict(run, images / "red")
    assert list(rows[0]) == ["path", "class", "confidence", "status", "familiarity"]
    right = [Path(row["path"]).parent.name == row["class"] for row in rows]
    assert (len(rows), np.mean(right)) == (25, result_of(run)["target"]["accuracy"])


def test_top_k_abstaining_features_and_a_bad_image(run, images):
    shutil.copytree(images, "in")
    Path("in/green/cat/0.png").write_bytes(b"\x89PNG cut short")
    paths, model = sorted(Path("in").rglob("*.png")), api.load_model(run)
    good = [path for path in paths if path != Path("in/green/cat/0.png")]
    expected = model.probabilities(good)
    limit = np.sort(expected.max(1))[49:51].mean()
    rows = predict(run, "in", "--top-k", 9, "--abstain-below", limit, "--features", "h.npy")
    assert [Path(row["path"]) for row in rows] == paths
    bad = np.array([row["status"].startswith("error: ") for row in rows])
    features = np.load("h.npy")
    assert bad.sum() == 1 and np.isnan(features[bad]).all()
    np.testing.assert_allclose(features[~bad], model.features(good), atol=1e-5)
    for row, own in zip(np.array(rows)[~bad], expected, strict=True):
        first, *others = (CLASSES[label] for label in np.argsort(-own))
        sure = own.max() >= limit
        assert [row["class"], row["class_2"], row["class_3"]] == [first if sure else "", *others]
        assert row["status"] == ("ok" if sure else "abstained")
        assert float(row["confidence_3"]) == pytest.approx(own.min(), abs=1e-5)


def test_names_stay_text_in_a_spreadsheet(run, images):
    shutil.copytree(run, "model")
    description, names = json.loads(Path("model/model.json").read_text()), ['=A1,"x"', "007", "12"]
    Path("model/model.json").write_text(json.dumps(description | {"classes": names}))
    shutil.copy(images / "red/cat/0.png", "@sum(1).png")
    for flags, mark in (((), "'"), (("--raw",), "")):
        (row,) = predict("model", "@sum(1).png", "--top-k", 3, *flags)
        assert row["path"] == f"{mark}@sum(1).png"
        shown = {row["class"], row["class_2"], row["class_3"]}
        assert shown == {mark + names[0], mark + "007", "12"}


def test_memory_does_not_grow_with_the_number_of_images(run, images):
    peaks = []
    for repeats in (2, 2, 20):
        tracemalloc.start()
        words = ["predict", str(run), *[str(images)] * repeats, "--features", "h.npy"]
        assert main([*words, "--out", "out.csv"]) == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < np.load("h.npy").nbytes / 2


def test_every_real_format_reaches_the_model_as_it_does_through_shards(run, real_data):
    built = build_shards(real_data / "image_formats", "out", domain="x", unlabelled=["x"])
    model, store = api.load_model(run), open_store("out")
    reader = Reader(store, model.height_width, model.description.fit)
    through_shards, _ = reader.read(list(stored_splits(store.manifest, "x")["train"]))
    paths = [Path(row["path"]) for row in predict(run, real_data / "image_formats")]
    direct = [read_pixels(model, path.read_bytes()).tobytes() for path in paths]
    assert not built.skipped and len(paths) == 41
    assert sorted(direct) == sorted(each.numpy().tobytes() for each in through_shards)
    assert model.predict(Image.open(path) for path in paths) == model.predict(paths)


@pytest.mark.parametrize(
    ("model", "place", "out", "expected"),
    [
        ("run", "nowhere", "x.csv", "nowhere does not exist"),
        ("run", "run", "x.csv", "Found no image in run"),
        ("run", "in", "in/cat/0.png", "ends in .csv"),
        ("in", "in", "x.csv", "has no model.json"),
        ("cut", "in", "x.csv", "model.safetensors is damaged"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_lost(run, images, capsys, model, place, out, expected):
    for origin, name in ((run, "run"), (run, "cut"), (images / "red", "in")):
        shutil.copytree(origin, name)
    Path("cut/model.safetensors").write_bytes(b"12345678")
    Path(out).write_text("mine")
    assert main(["predict", model, place, "--out", out]) == 2
    assert expected in capsys.readouterr().err and Path(out).read_text() == "mine"


def test_the_api_goes_from_folders_to_predictions_on_pil_images(images):
    assert api.build_shards(images, "shards", workers=1) == {"blue": 31, "green": 44, "red": 25}
    data = {"root": Path("shards"), "target": "red", "sources": ["blue", "green"]}
    run = api.train("demo", {"data": data, "train.steps": 30, "tracking.enabled": False})
    model, path = api.load_model(run.folder), images / "green/dog/1.png"
    assert model.predict([Image.open(path).convert("RGBA")]) == model.predict(path)
    assert model.predict(path)[0].class_name == "dog"
    assert api.evaluate(run.folder)["accuracy"] == run.result["target"]["accuracy"]
    with pytest.raises(api.InputError, match=r"Did you mean 'train\.steps'"):
        api.train("demo", {"train.step": 3})


def test_the_losses_import_on_their_own():
    script = "import sys, msda_dist.losses; print({'pydantic', 'timm', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_frames_that_share_one_pil_image_are_each_predicted(run):
    frames = [Image.new("RGB", (16, 16), colour) for colour in ("red", "white", "blue")]
    frames[0].save("frames.tiff", save_all=True, append_images=frames[1:])
    model, found = api.load_model(run), ImageSequence.Iterator(Image.open("frames.tiff"))
    np.testing.assert_array_equal(model.features(found), model.features(frames))
