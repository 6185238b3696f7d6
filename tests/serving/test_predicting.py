import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from msda_dist import api
from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import stored_splits
from msda_dist.data.sources.file_refs import DiskFile, MemoryFile
from msda_dist.data.store import open_store
from msda_dist.serving.reading import BATCH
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
    for row, probabilities in zip(np.array(rows)[~bad], expected, strict=True):
        first, *others = (CLASSES[label] for label in np.argsort(-probabilities))
        sure = probabilities.max() >= limit
        assert [row["class"], row["class_2"], row["class_3"]] == [first if sure else "", *others]
        assert row["status"] == ("ok" if sure else "abstained")
        assert float(row["confidence_3"]) == pytest.approx(probabilities.min(), abs=1e-5)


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


@pytest.mark.filterwarnings("ignore:.*images of this call")
def test_every_real_format_reaches_the_model_as_it_does_through_shards(run, real_data):
    built = build_shards(real_data / "image_formats", "out", domain="x", unlabelled=["x"])
    model, store = api.load_model(run), open_store("out")
    reader = ShardReader(store, model.height_width, model.description.fit)
    through_shards, _ = reader.read(list(stored_splits(store.manifest, "x")["train"]))
    paths = [Path(row["path"]) for row in predict(run, real_data / "image_formats")]
    direct = [model.reader.read(DiskFile(path, "")).pixels.tobytes() for path in paths]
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


def test_the_build_and_predict_warn_of_pages_that_are_left_out(run, capsys):
    Path("site").mkdir()
    page = Image.linear_gradient("L")
    page.save("site/stack.tif", save_all=True, append_images=[page.rotate(90)])
    predict(run, "site")
    with pytest.warns(UserWarning, match="pages are left out"):
        api.load_model(run).predict("site/stack.tif")
    for said in capsys.readouterr().err, " ".join(build_shards("site", "out").notes):
        assert "pages are left out" in said and "site/stack.tif" in said


def test_other_processes_read_the_next_batch_before_the_model_asks_for_it(run, images):
    @dataclass(frozen=True)
    class Watched(MemoryFile):
        def _read(self):
            Path(self.name).write_text(str(os.getpid()))
            return self.content

    content = (images / "red/cat/0.png").read_bytes()
    files = [Watched(Path(), f"{number}.read", content) for number in range(6 * BATCH)]
    with api.load_model(run).reader.reading_ahead(files, 2) as found:
        assert [each.name for each in islice(found, BATCH)] == [f.name for f in files[:BATCH]]
        deadline = time.monotonic() + 60
        while not Path(files[2 * BATCH - 1].name).exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
    readers = {path.read_text() for path in Path().glob("*.read")} - {""}
    assert len(readers - {str(os.getpid())}) == 2 and not Path(files[-1].name).exists()


def test_a_reading_process_that_is_killed_is_explained(run):
    class Fatal(MemoryFile):
        def _read(self):
            os.kill(os.getpid(), signal.SIGKILL)

    reading = api.load_model(run).reader.reading_ahead([Fatal(Path(), "", b"")] * BATCH, 1)
    with pytest.raises(api.Failure, match="lack of memory"), reading as found:
        list(found)


FORMAT_LIBRARIES = "pyarrow", "python_calamine", "imagecodecs", "tifffile", "pillow_heif"


def test_common_formats_need_no_other_library_and_heic_names_its_own(run, images, monkeypatch):
    shutil.copytree(images / "red", "in/red")
    picture = Image.open("in/red/cat/0.png")
    for suffix in "jpg", "bmp", "gif", "webp", "avif", "ppm":
        picture.save(f"in/red/cat/other.{suffix}")
    for name in FORMAT_LIBRARIES:
        monkeypatch.setitem(sys.modules, name, None)
    assert not build_shards("in", "out").skipped
    assert api.load_model(run).predict(picture.rotate(90))
    Path("in/red/cat/phone.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99))
    with pytest.raises(api.InputError, match=r"phone\.jpg: HEIC .*pip install 'msda-dist\[heic\]'"):
        build_shards("in", "again")
    (status,) = {row["status"] for row in predict(run, "in")} - {"ok"}
    assert "pip install 'msda-dist[heic]'" in status


def test_reading_code_imports_no_formats_library_until_it_is_needed():
    late = {*FORMAT_LIBRARIES, "webdataset", "torch"}
    script = f"import sys, msda_dist.data.building.stats; print({late} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_api_checks_a_requirement_before_it_adapts(images):
    with pytest.raises(api.InputError, match="acuracy"):
        api.adapt(images, "red", "out", require={"acuracy": 0.9})
