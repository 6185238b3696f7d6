"""That the benchmark measures what it says. Speeds themselves are not tested."""

import json
import time
from pathlib import Path

import pytest
import torch

from msda_dist.bench import contenders
from msda_dist.bench.peers import PeerLoop, peer_config
from msda_dist.bench.text import verdict
from msda_dist.bench.timing import Contender, TurnTimer
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.data.loading import reader
from msda_dist.data.loading.batch_loader import BatchLoader
from msda_dist.data.loading.decoding import Encoded
from msda_dist.data.loading.workers import loading
from msda_dist.job.preparation import prepare
from tests.jobs import ALONE, finish, logged, same_weights, tiny, torchrun, train

BRIEF = ["--rounds", "2", "--seconds", "0.05", "--skip", "compilation"]


def test_a_slow_loader_is_measured_and_named(shards, capsys, monkeypatch):
    load = BatchLoader.load
    monkeypatch.setattr(
        BatchLoader, "load", lambda loader, step: time.sleep(0.2) or load(loader, step)
    )
    assert main(["bench", *tiny(shards, "data.cache=off"), "--json", *BRIEF]) == 0
    figures = json.loads(capsys.readouterr().out)
    speed = figures["images_per_second"]
    peers = ["plain_loop", "careful_loop"]
    assert list(speed) == [*peers, "loader", "augmentation", "step", "end_to_end"]
    assert all(figures["ratios"][f"end_to_end_to_{peer}"]["max"] > 0 for peer in peers)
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


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)]
)
def test_a_peer_trains_stock_layers_in_the_runs_precision(
    shards, tmp_path, careful, precision, dtype
):
    ghost = "model.norm=ghost", "model.ghost_groups=3"
    config = config_from_words(tiny(shards, f"engine.precision={precision}", *ghost))
    prepared = prepare(peer_config(config), ALONE)
    peer, net = PeerLoop(prepared, ALONE, tmp_path, careful), prepared.method.backbone.net
    assert all(type(each).__module__.startswith("torch.") for each in net.modules() if each != net)

    first = next(each for each in net.modules() if isinstance(each, torch.nn.Conv2d))
    passes = []
    first.register_forward_hook(lambda _, given, made: passes.append((given[0], made)))
    peer.use_workers(0)
    peer.step()
    assert [len(made) for _, made in passes] == [12, 6, 6]
    for given, made in passes:
        assert made.dtype == dtype
        assert made.is_contiguous(memory_format=torch.channels_last) == careful
        assert 0.2 < given.abs().max() <= 1  # This network takes pixels from −1 to 1.
    assert bool(peer._optimiser.defaults["fused"]) == careful
    assert first.weight.grad.any()


def test_a_full_queue_does_not_hide_a_slow_loader():
    with loading(lambda _: time.sleep(0.1), range(99), workers=4, pin=False) as batches:
        next(batches)
        time.sleep(0.5)
        seconds, _ = TurnTimer(ALONE, 1).turn(Contender(lambda: next(batches), workers=4), 6)
    assert seconds > 0.5 * 0.1 / 4


@pytest.mark.parametrize("decode", ["host", "device"])
def test_only_the_rows_without_a_cache_decode_and_a_device_does_so_beside_a_step(
    shards, capsys, monkeypatch, decode
):
    decoded, decoders = [], {}
    to_input, on_device = reader.to_input, Encoded.decode

    def decode_on_device(encoded, device):
        decoded.extend(["device"] * len(images := on_device(encoded, device)))
        return images

    def race(_, field, *__):
        for name, contender in field.items():
            for _ in range(3):  # A loop looks one step ahead.
                decoded.clear()
                contender.step()
            decoders[name] = set(decoded)
        return {name: [1] for name in field}, {name: [0] for name in field}

    monkeypatch.setattr(reader, "to_input", lambda *all: decoded.append("host") or to_input(*all))
    monkeypatch.setattr(Encoded, "decode", decode_on_device)
    monkeypatch.setattr(TurnTimer, "race", race)
    monkeypatch.setattr(contenders, "_STEPS_REPEATED", 2)  # They leave some images unseen.
    words = tiny(shards, f"data.decode={decode}")
    assert main(["bench", *words, "--json", "--seconds", "0.001", "--skip", "techniques"]) == 0
    expected = {"loader": {"host"}, "end_to_end_without_cache": {decode}}
    if decode == "device":
        expected["end_to_end_decoding_elsewhere"] = {"host"}
    assert {name: places for name, places in decoders.items() if places} == expected
    figures = json.loads(capsys.readouterr().out)
    assert figures["setup"]["cache"] == {"host": "memory", "device": "device"}[decode]
    assert "loader_from_cache" in figures["images_per_second"]


def test_under_torchrun_one_table_is_printed(shards):
    ghost = "model.norm=ghost", "model.ghost_groups=2"
    words = ["bench", *tiny(shards, "method.name=cmss", *ghost), *BRIEF, "--skip", "techniques"]
    output = finish(torchrun(2, words, "msda_dist"))
    assert output.count("our training, end to end") == output.count("The bottleneck is") == 1
    assert "on 2 × " in output
    assert "Our cache is on and full (data.cache=memory)" in output
    assert output.count("without our cache") == 2
    assert output.count("against independent jobs") == 2


@pytest.mark.parametrize(
    ("speeds", "waiting", "gain", "expected"),
    [
        ({"end_to_end": 50, "loader": 50}, 0.5, 1, "raise data.workers to 15"),
        ({"end_to_end": 50, "end_to_end_decoding_elsewhere": 99}, 0.5, 1, "set data.decode=device"),
        ({"end_to_end": 60, "augmentation": 150}, 0, 1, "augmentation, at 40%"),
        ({}, 0, 1.5, "set engine.compile=true, which measured 1.50×"),
        ({}, 0, 1, "add ranks"),
    ],
)
def test_the_verdict_names_the_setting(speeds, waiting, gain, expected):
    speeds = {"step": 100, "end_to_end": 98, "loader": 900, "augmentation": 9000} | speeds
    setup = {"on_gpu": True, "workers": 4, "cores_per_rank": 16, "decode": "host"}
    setup |= {"cache": None, "compiled_augmentation": False}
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
