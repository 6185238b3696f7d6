import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file, save_file

from msda_dist import api
from msda_dist.cli import main
from msda_dist.serving import exporting
from msda_dist.serving.card import model_card
from msda_dist.serving.onnx_file import PortableOperations
from msda_dist.storage import swapping
from tests.jobs import ROOT, free_port, result_of, tiny, train
from tests.pictures import contents


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    api.export(run, folder := tmp_path_factory.mktemp("export"))
    return folder


def as_the_card_says(paths):
    return np.stack([Image.open(path) for path in paths]).transpose(0, 3, 1, 2) / np.float32(255)


@pytest.mark.parametrize(
    "words",
    [
        ["method.name=cmss", "model.backbone=resnet10t", "model.pretrained=false"],
        ["method.classify_on=projection", "model.norm=frozen", "engine.precision=fp64"],
    ],
)
def test_stock_onnxruntime_predicts_as_the_run_at_any_batch_size(images, shards, words):
    train(tiny(shards, *words))
    assert main(["export", "run", "--out", "export"]) == 0
    paths, session = (
        sorted(images.glob("red/*/*")),
        onnxruntime.InferenceSession("export/model.onnx"),
    )
    (found,) = session.run(["probabilities"], {"images": as_the_card_says(paths)})
    classes = json.loads(Path("export/model.json").read_text())["classes"]
    right = [classes[row.argmax()] == p.parent.name for row, p in zip(found, paths, strict=True)]
    assert np.mean(right) == result_of()["target"]["accuracy"]
    np.testing.assert_allclose(found, api.load_model("export").probabilities(paths), atol=1e-5)
    parts = {name.partition(".")[0] for name in load_file("export/model.safetensors")}
    assert parts - {"projection"} == {"backbone", "classifier"}
    assert "| 1 | `dog` |" in Path("export/README.md").read_text()
    assert b"site-packages" not in Path("export/model.onnx").read_bytes()


def test_an_export_that_disagrees_with_torch_is_not_written(run, exported, monkeypatch):
    def write_another(model, path):
        shutil.copy(exported / path.name, path)
        model.network.classifier.bias[0] += 0.1

    monkeypatch.setattr(exporting, "write_onnx", write_another)
    with pytest.raises(api.Failure, match="onnxruntime differs from torch"):
        api.export(run, "export")
    assert not list(Path().iterdir())


@pytest.fixture
def without_tracing(monkeypatch):
    """Tracing takes seconds, and the graph has its own tests."""
    monkeypatch.setattr(exporting, "write_onnx", lambda model, path: path.write_text("graph"))
    monkeypatch.setattr(exporting, "check_onnx", lambda model, path: 0.0)


@pytest.mark.parametrize(
    ("archive", "folder"),
    [("formats-1", "export"), ("adapt-1", "adapt/model"), ("labelled-1", "adapt/model")],
)
def test_a_released_export_can_be_exported_again_and_over(run, without_tracing, archive, folder):
    shutil.unpack_archive(ROOT / f"tests/released/{archive}.zip")
    api.export(folder, "again")
    assert "`small_cnn`" in Path("again/README.md").read_text()
    assert "**Ready**" not in Path("again/README.md").read_text()
    shutil.copytree(folder, "edited")
    Path("edited/README.md").write_text("mine")
    with pytest.raises(api.InputError, match=r"README\.md"):
        api.export(run, "edited")
    api.export(run, folder)
    assert visible(folder)["model.safetensors"] == visible(run)["model.safetensors"]


def test_the_card_shows_users_text_as_text_and_names_a_missing_field(exported, without_tracing):
    description = json.loads((exported / "model.json").read_text())
    description["classes"] = ["a|b", "``x`", "{{ 7 * 7 }}\n<b>"]
    assert model_card(description).splitlines()[-3:] == [
        r"| 0 | `a\|b` |",
        "| 1 | ``` ``x` ``` |",
        r'| 2 | `"{{ 7 * 7 }}\n<b>"` |',
    ]
    shutil.copytree(exported, "damaged")
    del description["training"]["steps"]
    Path("damaged/model.json").write_text(json.dumps(description))
    with pytest.raises(api.InputError, match="damaged: it lacks 'steps'"):
        api.export("damaged", "again")


def test_an_export_without_statistics_says_so(run, without_tracing, capsys):
    shutil.copytree(run, "trial", ignore=shutil.ignore_patterns("statistics.*"))
    for source, lacks in (run, False), ("trial", True):
        assert main(["export", str(source), "--out", "model"]) == 0
        assert ("has no statistics.safetensors" in capsys.readouterr().out) == lacks
        assert Path("model/statistics.safetensors").exists() != lacks


def test_an_export_overwrites_no_run(run):
    before = contents(run)
    with pytest.raises(api.InputError, match="is not empty"):
        api.export(run, run)
    assert contents(run) == before


def test_the_registered_model_has_a_signature_and_predicts_the_same(run, capsys):
    import mlflow

    nowhere = f"http://me:hunter2@127.0.0.1:{free_port()}"
    assert main(["export", str(run), "--out", "export", "--register", "m", "--uri", nowhere]) == 1
    assert "hunter2" not in str(capsys.readouterr())
    assert api.export(run, "export", register="site model") == "models:/site model/1"
    assert main(["export", "export", "--register", "again", "--experiment", "/Users/me/x"]) == 0
    store = mlflow.MlflowClient(f"sqlite:///{Path.cwd()}/runs/mlflow.db")
    assert store.search_runs([store.get_experiment_by_name("/Users/me/x").experiment_id])
    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/runs/mlflow.db")
    try:
        loaded = mlflow.pyfunc.load_model("models:/site model/1")
    finally:
        mlflow.set_tracking_uri(None)
    assert loaded.metadata.signature.inputs.inputs[0].shape == (-1, 3, 24, 40)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 24, 40, 3), np.uint8)
    found = loaded.predict({"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)})
    expected = api.load_model(run).probabilities(map(Image.fromarray, pixels))
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-5)


def test_the_graph_suits_older_runtimes(exported):
    """onnxruntime 1.17 reads IR versions up to 9, and OpenCV 4.10 fails on these operations."""
    graph = onnx.load(exported / "model.onnx")
    onnx.checker.check_model(graph)
    versions = {"opset": graph.opset_import[0].version, "ir_version": graph.ir_version}
    assert versions == {"opset": 18, "ir_version": 8}
    versions["checked_with"] = f"onnxruntime {onnxruntime.__version__}"
    assert json.loads((exported / "model.json").read_text())["onnx"] == versions
    assert versions["checked_with"] in (exported / "README.md").read_text()
    assert not {"GatherND", "Expand", "Or"} & {node.op_type for node in graph.graph.node}


@given(st.tuples(*[st.integers(1, 9)] * 2), st.tuples(*[st.none() | st.integers(1, 8)] * 2))
def test_the_portable_operations_are_torchs(height_width, size):
    maps = torch.rand(2, 3, *height_width)

    def results():
        return F.adaptive_avg_pool2d(maps, size), F.normalize(maps), F.normalize(maps, 1, dim=-1)

    with PortableOperations():
        ours = results()
    torch.testing.assert_close(ours, results())


def test_a_large_model_keeps_its_weights_beside_the_graph(run, exported, monkeypatch):
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 1)
    api.export(run, "large")
    assert json.loads(Path("large/model.json").read_text())["onnx"]["data"] == "model.onnx.data"
    inputs = {"images": np.random.default_rng(0).random((2, 3, 24, 40), np.float32)}
    small, large = (
        onnxruntime.InferenceSession(folder / "model.onnx").run(["logits"], inputs)
        for folder in (exported, Path("large"))
    )
    np.testing.assert_allclose(small, large, atol=1e-5)
    monkeypatch.setattr(exporting, "write_onnx", lambda _, to: shutil.copy(exported / to.name, to))
    api.export(run, "large")
    assert not Path("large/model.onnx.data").exists()


@pytest.fixture
def newer(exported, monkeypatch):
    """Another classifier for the same network, as a round of labelling makes."""
    shutil.copytree(exported, "newer")
    weights = load_file("newer/model.safetensors")
    weights["classifier.bias"] = weights["classifier.bias"] + np.float32([1, 0, 0])
    save_file(weights, "newer/model.safetensors")
    shutil.copytree(exported, "model")
    Path("model/notes.txt").write_text("mine")
    return "newer"


def visible(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps two folders")
def test_an_export_is_the_old_one_or_the_new_one_at_every_moment(newer, monkeypatch):
    old, seen = visible("model"), []

    def watched(change):
        def call(*arguments, **options):
            seen.append(visible("model"))
            return change(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in "rename", "replace", "unlink":
            patch.setattr(os, name, watched(getattr(os, name)))
        api.export(newer, "model")
    new = visible("model")
    assert new != old and new["notes.txt"] == b"mine"
    assert old in seen and all(each in (old, new) for each in seen)
    assert sorted(path.name for path in Path().iterdir()) == ["model", "newer"]


@pytest.mark.parametrize("obstacle", ["no swap", "a folder of the user's", "the working folder"])
def test_where_folders_cannot_be_swapped_the_files_are_replaced(newer, monkeypatch, obstacle):
    newer, model = Path(newer).absolute(), Path("model").absolute()
    if obstacle == "no swap":
        monkeypatch.setattr(swapping, "_exchange", lambda one, other: False)
    elif obstacle == "the working folder":
        monkeypatch.chdir(model)
    else:
        (model / "mine").mkdir()
    inode = model.stat().st_ino
    for _ in range(2):
        api.export(newer, model)
    assert visible(model)["model.safetensors"] == visible(newer)["model.safetensors"]
    assert visible(model)["notes.txt"] == b"mine" and model.stat().st_ino == inode


def test_links_lead_an_export_neither_to_write_nor_to_copy_another_file(newer):
    (mine := Path("mine").absolute()).mkdir()
    (mine / "key").write_text("secret")
    Path(newer, "method.py").symlink_to(mine / "key")
    Path("model/.model.onnx.partial").symlink_to(mine / "key")
    api.export(newer, "model")
    assert not Path("model/method.py").exists()
    for name in ".msda", ".exporting":
        Path(out := f"with{name}").mkdir()
        Path(out, name).symlink_to(mine)
        assert main(["export", newer, "--out", out]) == 2
    assert contents(mine) == {Path("key"): b"secret"}
