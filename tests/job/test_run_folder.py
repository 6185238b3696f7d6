import json
import os
import pty
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.jobs import logged, result_of, same_weights, tiny, train
from tests.pictures import CLASSES
from tests.warm import WarmProcess


def test_stock_libraries_reproduce_the_reported_accuracy_from_the_folder(images, shards):
    result = train(tiny(shards, "model.backbone=resnet10t", "model.pretrained=false"))
    model, weights = (
        json.loads(Path("run/model.json").read_text()),
        load_file("run/model.safetensors"),
    )
    net = timm.create_model(model["architecture"]["backbone"], num_classes=len(model["classes"]))
    net.load_state_dict(
        {k.removeprefix("backbone.net.").replace("classifier", "fc"): v for k, v in weights.items()}
    )
    paths, steps = sorted((images / "red").rglob("*.png")), model["architecture"]["normalisation"]
    pixels = (np.stack([Image.open(path) for path in paths]) / 255 - steps["mean"]) / steps["std"]
    logits = net.eval()(torch.tensor(pixels).float().permute(0, 3, 1, 2))
    right = [
        model["classes"][n] == p.parent.name for n, p in zip(logits.argmax(1), paths, strict=True)
    ]
    assert result["target"]["accuracy"] == pytest.approx(np.mean(right))
    assert (result["target"]["count"], result["resumed_from_step"]) == (25, None)
    assert result_of() == json.loads(json.dumps(result)) | {"format_version": 1}
    snapshot = load_file("run/snapshots/step-00000006.safetensors")
    on_target = snapshot["probabilities"][snapshot["domains"] == 2]
    torch.testing.assert_close(on_target.mean(0), logits.softmax(1).mean(0))


def test_the_log_and_snapshots_follow_the_config_and_change_no_weight(shards, unbroken):
    watching = "run.log_every=5", "run.snapshots=2", "run.snapshot_images=8", "run.evaluate_every=9"
    train(tiny(shards, "train.steps=12", "data.workers=2", *watching))
    lines = logged()
    assert [line["step"] for line in lines] == [1, 5, 6, 9, 10, 12]
    assert [line["step"] for line in lines if "target/accuracy" in line] == [9]
    assert all(line["loss"] == logged(unbroken)[line["step"] - 1]["loss"] for line in lines)
    first, last, thumbnails = map(load_file, sorted(Path("run/snapshots").iterdir()))
    assert first["ids"].tolist() == last["ids"].tolist() == thumbnails["ids"].tolist()
    assert (last["features"].shape, last["probabilities"].shape) == ((24, 128), (24, len(CLASSES)))
    assert thumbnails["thumbnails"].shape == (24, 16, 16, 3)
    assert same_weights("run", unbroken)


def test_the_stored_config_runs_as_a_recipe_from_another_folder(unbroken):
    train([str(unbroken / "config.yaml")])
    (folder,) = Path("runs").iterdir()
    assert folder.name.startswith("cmsda-red-")
    assert same_weights(folder, unbroken)


def test_an_epoch_is_a_pass_over_the_sources(shards):
    words = tiny(shards, "train.steps=null", "train.epochs=2", "data.validation=0")
    assert train(words)["steps"] == round(2 * (31 + 44) / 12)


def test_collapsed_weights_are_reported_once_and_repeated_at_the_end(shards, capsys):
    lively = "method.name=cmss", "method.score_bound=null", "optim.rates.manager=3000"
    result = train(tiny(shards, *lively, "train.steps=10", "optim.clip=1"))
    *earlier, last = capsys.readouterr().err.splitlines()
    for text in "".join(earlier), last:
        assert text.count("CMSS's weights have collapsed") == 1
    assert any("CMSS's weights" in warning for warning in result["warnings"])


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(shards, capsys):
    train(tiny(shards))
    plain = capsys.readouterr().out
    assert "step 6/6  loss " in plain and "\x1b" not in plain and "\r" not in plain
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "msda_dist.train", *tiny(shards, "run.dir=other")]
    assert WarmProcess(command, os.environ | {"TERM": "xterm"}, os.ttyname(theirs)).wait(300) == 0
    shown = os.read(ours, 2**16).decode(errors="replace")
    assert all(part in shown for part in ("━", "6/6", "loss ", "images/s", " left"))
