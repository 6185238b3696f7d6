"""The commands around training, as a user types them, on random weights."""

import json
from functools import partial

import numpy as np

from benchmarks.gpu_check.jobs import msda, needs, training
from benchmarks.gpu_check.outcomes import Skipped, require

PHOTOS = 1024
FP32_TOLERANCE = 1e-4
"""Of the largest feature. TF32 rounds each input by up to 5e-4."""
_DRIFTED = 4


def made_by(path, check):
    if not path.exists():
        raise Skipped(f"It needs what `{check}` makes.")
    return path


def adapts(host, name, words):
    needs("onnx", "onnxruntime", "onnxscript")
    out, photos = host.run_folder(name), host.photos(PHOTOS) / "photos"
    words = [*words, "model.pretrained=false", f"engine.device={host.device}"]
    if host.rehearsing:
        words += ["data.image_size=28", "data.source_batch=16", "data.target_batch=16"]
    words += [f"train.steps={4 if host.rehearsing else 60}"]
    cache = {"XDG_CACHE_HOME": str(host.scratch / "cache")}  # Features are computed afresh.
    msda(host, name, ["adapt", photos, "--target=d0", f"--out={out}", *words], env=cache)
    rows = len((out / "predictions.csv").read_text().splitlines()) - 1
    require(rows == len(list(photos.glob("d0/*/*"))), f"It predicted {rows} images.")
    result = json.loads((out / "adapted/result.json").read_text())
    return {"engine": result["engine"], "device": result["provenance"]["hardware"]["device"]}


def exports(host):
    """The export itself fails unless onnxruntime agrees with torch."""
    run, out = made_by(host.run_folder("adapt") / "adapted/result.json", "adapt"), _export(host)
    msda(host, "export", ["export", run.parent, f"--out={out}"])
    return {"megabytes": (out / "model.onnx").stat().st_size / 1e6}


def predicts(host):
    """The device must give the CPU's features, to fp32's precision."""
    model, images = made_by(_export(host), "export"), host.photos(PHOTOS) / "photos/d0/0"
    features = []
    for name, device in ("predict", host.device), ("predict on the CPU", "cpu"):
        table, array = (host.run_folder(name).with_suffix(each) for each in (".csv", ".npy"))
        options = f"--out={table}", f"--features={array}", f"--device={device}"
        msda(host, name, ["predict", model, images, *options])
        features.append(np.load(array))
    found, expected = features
    require(len(found) == len(list(images.iterdir())), f"It predicted {len(found)} images.")
    difference = float(abs(found - expected).max() / abs(expected).max())
    require(difference < FP32_TOLERANCE, f"Features differ from the CPU's by {difference:.2g}.")
    return {"images": len(found), "difference": difference}


def finds_no_drift(host):
    """The images are those to which the model was adapted."""
    model, images = made_by(_export(host), "export"), host.photos(PHOTOS) / "photos/d0"
    words = ["drift", model, images, "--json", f"--device={host.device}"]
    found = json.loads(msda(host, "drift", words, statuses=(0, _DRIFTED)))
    require(not found["drifted"], f"It found drift in the target itself: {found['reasons']}")
    return {"images": found["images"]}


def trains_lora(host):
    needs("peft")
    pixels, steps = (28, 2) if host.rehearsing else (224, 60)
    words = [*host.words(PHOTOS), "model.backbone=facebook/dinov2-small", "model.lora=8"]
    words += ["method.name=cmsda", f"data.image_size={pixels}", f"train.steps={steps}"]
    with training(host, "lora", [*words, "optim.lr=1e-4"], forced=False) as job:
        result = job.finish()
    require(job.logged()[-1]["grad_norm/backbone"] > 0, "No gradient reached the backbone.")
    return {name: result[name] for name in ("engine", "peak_memory_gb")}


def _export(host):
    return host.run_folder("export")


CHECKS = {
    "deploy": {
        "adapt": partial(adapts, name="adapt", words=["model.backbone=resnet18"]),
        "export": exports,
        "predict": predicts,
        "drift": finds_no_drift,
        "adapt, frozen": partial(adapts, name="adapt frozen", words=["model.frozen=true"]),
    },
    "lora": {"trains": trains_lora},
}
