import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import load_file

from msda_dist import api
from msda_dist.cli import main
from msda_dist.serving import exporting
from tests.jobs import free_port, result_of, tiny, train
from tests.pictures import contents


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


def test_an_export_that_disagrees_with_torch_is_not_written(run, monkeypatch):
    write = exporting.write_onnx

    def write_another(model, path):
        write(model, path)
        model.network.classifier.bias[0] += 0.1

    monkeypatch.setattr(exporting, "write_onnx", write_another)
    with pytest.raises(api.Failure, match="onnxruntime differs from torch"):
        api.export(run, "export")
    assert not list(Path().iterdir())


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
