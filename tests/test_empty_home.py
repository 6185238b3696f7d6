"""No dependency stores an id or queues telemetry in the user's home."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs import ROOT, free_port, tiny

A_SESSION = """
import msda_dist
import onnxruntime
onnxruntime.InferenceSession(onnxruntime.__path__[0] + "/datasets/sigmoid.onnx")
"""
CACHES = ".cache/msda_dist/", ".cache/matplotlib/fontlist", ".cache/fontconfig/"


def left_at_home(*commands):
    """None of this process's switches is passed on, and the only way out is a closed port."""
    (home := Path("home").absolute()).mkdir()
    env = {name: os.environ[name] for name in ("PATH", "GLOO_SOCKET_IFNAME", "OMP_NUM_THREADS")}
    env |= {"HOME": str(home), "PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1,localhost"}
    env["RAY_worker_niceness"] = "0"  # Or its workers starve on a busy machine.
    env |= dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{free_port()}")
    for command in commands:
        subprocess.run([sys.executable, *command], env=env, check=True)
    return [path.relative_to(home).as_posix() for path in home.rglob("*") if path.is_file()]


def test_onnxruntime_stores_no_device_id():
    assert left_at_home(["-c", A_SESSION]) == []


@pytest.mark.slow
def test_the_commands_leave_nothing_but_caches(images, tower):
    names = f"model.backbone={tower}", "model.text_head=true", "model.lora=2", "run.dir=names"
    study = [word for word in tiny("shards") if not word.startswith(("run.dir", "data.target="))]
    Path("study.yaml").write_text("methods: [source_only]\ntargets: [red]\nseeds: [0]\n")
    commands = [
        ["shards", "build", images, "--out", "shards", "--workers", "1"],
        ["train", *tiny("shards", "tracking.enabled=true", "engine.strategy=deepspeed")],
        ["train", *tiny("shards", *names)],
        ["report", "run"],
        ["export", "run", "--out", "model", "--register", "model"],
        ["predict", "model", images / "red", "--out", "predictions.csv"],
        ["tune", "study.yaml", "--out", "study", *study],
    ]
    left = left_at_home(*(["-m", "msda_dist", *words] for words in commands))
    assert [name for name in left if not name.startswith(CACHES)] == []
