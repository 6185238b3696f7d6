"""The GPU tests and two benchmarks, within 8 minutes and with no network. Writes JSON.

python -m benchmarks.gpu_check OUT [--rehearse]

`--rehearse` runs the same steps on a CPU, at a tiny size, to check this script.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.photos import draw_photos
from msda_dist.data.build import build_shards

SECONDS = 470
GPU_TESTS = ["tests/engine/test_gpu.py", "tests/methods", "tests/data/test_images.py"]
GPU_TESTS += ["tests/data/test_views.py"]
# Backbone, pixels, source and target batch, and the aim in images per second on one H100.
CASES = [("resnet18", 96, 768, 256, 25_000), ("resnet101", 224, 192, 64, 2_500)]


def start(command, out):
    with out.open("w") as output, out.with_suffix(".err").open("w") as errors:
        return subprocess.Popen(
            [sys.executable, "-m", *command], stdout=output, stderr=errors, start_new_session=True
        )


def outcome(process, deadline):
    try:
        return "passed" if process.wait(max(0, deadline - time.monotonic())) == 0 else "failed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "out of time"


def words_of(case, scratch, rehearse):
    backbone, size, source, target, _ = ("small_cnn", 16, 8, 8, 0) if rehearse else case
    if not (shards := scratch / str(size)).exists():
        build_shards(scratch / "photos", shards, size=size, workers=os.cpu_count())
    return [
        *(f"data.root={shards}", "data.target=d0", f"data.image_size={size}"),
        *(f"data.source_batch={source}", f"data.target_batch={target}", "method.name=cmsda"),
        *(f"model.backbone={backbone}", "model.pretrained=false", "optim.lr=1e-4"),
        *(f"engine.compile={not rehearse}", "run.log_every=50", "tracking.enabled=false"),
    ]


def against_aims(figures, aim):
    speed = figures["images_per_second"]["end_to_end"]["median"]
    ratio = figures["ratios"]["end_to_end_to_plain_loop"]["median"]
    waiting = figures["data_wait_share"]["median"]
    return {
        "images_per_second": {"measured": speed, "aim": aim, "met": speed >= aim},
        "against_the_plain_loop": {"measured": ratio, "aim": 5, "met": ratio >= 5},
        "data_wait_share": {"measured": waiting, "aim": 0.03, "met": waiting < 0.03},
    }


def check(out, scratch, rehearse):
    began = time.monotonic()
    tests = start(["pytest", "-m", "gpu", "-q", *GPU_TESTS], out / "tests.log")
    draw_photos(scratch / "photos", 64 if rehearse else 4096)
    words = {case[0]: words_of(case, scratch, rehearse) for case in CASES}
    # Compiling takes the host's cores, so both cases fill the cache at once, beside the tests.
    brief = "train.steps=2", "run.snapshots=0", "data.workers=0"
    warming = [
        start(
            ["msda_dist", "train", *own, *brief, f"run.dir={scratch}/{name}"], out / f"{name}.log"
        )
        for name, own in words.items()
    ]
    report = {"format_version": 1, "on_gpu": not rehearse}
    report["tests"], *_ = (outcome(each, began + 0.6 * SECONDS) for each in (tests, *warming))
    for name, *_, aim in CASES:
        path, effort = out / f"{name}.json", ["--rounds", "3", "--seconds", "1"]
        effort += ["--skip", "techniques"] * (name != "resnet18")
        deadline = began + SECONDS * (0.8 if name == "resnet18" else 1)
        bench = start(["msda_dist", "bench", *words[name], "--json", *effort], path)
        report[name] = {"outcome": outcome(bench, deadline)}
        if report[name]["outcome"] == "passed":
            report[name] |= against_aims(json.loads(path.read_text()), aim)
    return report | {"seconds": time.monotonic() - began}


if __name__ == "__main__":
    out, rehearse = Path(sys.argv[1]), "--rehearse" in sys.argv
    if not (rehearse or torch.cuda.is_available()):
        sys.exit("torch sees no GPU. `msda doctor` checks the driver.")
    out.mkdir(parents=True, exist_ok=True)
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        report = check(out, Path(scratch), rehearse)
    (out / "report.json").write_text(text := json.dumps(report, indent=2))
    print(text)
    sys.exit({report["tests"], *(report[case[0]]["outcome"] for case in CASES)} != {"passed"})
