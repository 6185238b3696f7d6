"""That the benchmark measures what it says. Speeds themselves are not tested."""

import json
import time
from pathlib import Path

import pytest

from msda_dist.bench.verdict import verdict
from msda_dist.cli import main
from msda_dist.data.loading.batch_loader import BatchLoader
from tests.jobs import finish, logged, same_weights, tiny, torchrun, train

BRIEF = ["--rounds", "2", "--seconds", "0.05", "--skip", "compilation"]


def test_a_slow_loader_is_measured_and_named(shards, capsys, monkeypatch):
    load = BatchLoader.load
    monkeypatch.setattr(
        BatchLoader, "load", lambda loader, step: time.sleep(0.2) or load(loader, step)
    )
    assert main(["bench", *tiny(shards), "--json", *BRIEF]) == 0
    figures = json.loads(capsys.readouterr().out)
    speed = figures["images_per_second"]
    assert list(speed) == ["plain_loop", "loader", "augmentation", "step", "end_to_end"]
    assert all(each["min"] <= each["median"] <= each["max"] for each in speed.values())
    assert figures["setup"]["images_per_step"] == 12 + 6  # The target's two views count once.
    assert max(speed["loader"]["max"], speed["end_to_end"]["max"]) < 18 / 0.2
    assert figures["verdict"].startswith("The bottleneck is waiting for data")
    assert {"channels_last", "fused_optimiser"} <= figures["techniques"].keys()
    assert not list(Path().iterdir())

    # By hand: 24 images forwards; 18 backwards, which the first layer does for its weights alone.
    first, rest = 2 * 9 * 3 * 32 * 256, 2 * 9 * (32 * 64 * 64 + 64 * 64 * 16) + 2 * 256 * 128
    flops = figures["flops_per_second"]["step"]["max"] * 18 / speed["step"]["max"]
    assert flops == pytest.approx(24 * (first + rest) + 18 * (first + 2 * rest), rel=0.02)


def test_a_frozen_backbones_arithmetic_is_not_credited_to_the_step(shards, capsys):
    words = tiny(shards, "method.name=source_only", "model.frozen=true")
    assert main(["bench", *words, "--json", *BRIEF, "--skip", "techniques"]) == 0
    figures = json.loads(capsys.readouterr().out)
    seconds = 12 / figures["images_per_second"]["step"]["max"]
    # 12 images through the adapter's two layers and back, the first for its weights alone.
    expected = pytest.approx(12 * 5 * 2 * 128 * 256, rel=0.02)
    assert figures["flops_per_second"]["step"]["max"] * seconds == expected


def test_under_torchrun_one_table_is_printed(shards):
    words = ["bench", *tiny(shards, "method.name=cmss"), *BRIEF, "--skip", "techniques"]
    output = finish(torchrun(2, words, "msda_dist"))
    assert output.count("our training, end to end") == output.count("The bottleneck is") == 1
    assert "on 2 × " in output
    assert output.count("against independent jobs") == 2


@pytest.mark.parametrize(
    ("speeds", "waiting", "gain", "expected"),
    [
        ({"end_to_end": 50, "loader": 50}, 0.5, 1, "raise data.workers to 15"),
        ({"loader": 50, "loader_decoding_elsewhere": 99}, 0.5, 1, "set data.decode=device"),
        ({"end_to_end": 60, "augmentation": 150}, 0, 1, "augmentation, at 40%"),
        ({}, 0, 1.5, "set engine.compile=true, which measured 1.50×"),
        ({}, 0, 1, "add ranks"),
    ],
)
def test_the_verdict_names_the_setting(speeds, waiting, gain, expected):
    speeds = {"step": 100, "end_to_end": 98, "loader": 900, "augmentation": 9000} | speeds
    setup = {"on_gpu": True, "workers": 4, "cores_per_rank": 16, "decode": "host"}
    figures = {
        "setup": setup | {"compiled": False, "cuda_graphs": False, "precision": "bf16"},
        "images_per_second": {name: {"median": speed} for name, speed in speeds.items()},
        "data_wait_share": {"median": waiting},
        "checkpoint": {"share": {"median": 0}},
        "ratios": {"step_to_matrix_product": {"median": 0.6}},
        "techniques": {"compilation": {"gain": {"median": gain}}},
    }
    assert expected in verdict(figures)


def test_a_trace_has_the_steps_asked_for_and_changes_no_weight(shards):
    train(tiny(shards, "run.profile_steps=2"))
    train(tiny(shards, "run.dir=plain"))
    events = json.loads(Path("run/trace.json").read_text())["traceEvents"]
    assert sum(event.get("name") == "augment" for event in events) == 2
    assert same_weights("run", "plain")
    # A step waits for the next one's data, so the last waits for none.
    assert [0 < line["data_wait_share"] < 1 for line in logged()] == [True] * 5 + [False]
