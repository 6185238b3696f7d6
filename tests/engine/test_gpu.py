"""What only a GPU can show, which `make gpu-check` runs. The CPU's cases keep the tests working."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map, tree_map_only

from msda_dist.config.recipe_files import read_word
from msda_dist.engine.world import World
from msda_dist.serving.model import Model
from msda_dist.studies.fork_server import ForkServer
from msda_dist.studies.trial import Request
from tests.jobs import advance, learner_for, result_of, tiny, train


def world_on(device):
    return World(0, 1, torch.device("cuda", 0) if device == "cuda" else torch.device("cpu"))


def compiled_on(device):
    backend = "inductor" if device == "cuda" else "aot_eager"
    return f"engine.device={device}", "engine.compile=true", f"engine.compile_backend={backend}"


@contextmanager
def refusing_to_wait_for(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mix", ["mixup", "cutmix"])
def test_the_devices_views_are_the_cpus(shards, mix, device):
    words = tiny(shards, f"method.mix={mix}", "data.image_size=32")
    cpu, other = learner_for(words), learner_for(words, world_on(device))
    for step in range(4):
        batch = tree_map(torch.Tensor.cpu, other.batch(step, other.loader.load(step)))
        expected = cpu.batch(step, cpu.loader.load(step))
        assert torch.equal(batch.source.labels, expected.source.labels)
        for side, cpus_side in zip(batch.streams.values(), expected.streams.values(), strict=True):
            for name, view in side.views.items():
                assert (view.images - cpus_side.views[name].images).abs().mean() < 1 / 255


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("name", "precision"), [("cmsda", "bf16"), ("cmss", "fp16")])
def test_a_step_neither_waits_for_the_device_nor_compiles_again(shards, name, precision, device):
    torch._dynamo.reset()
    words = f"method.name={name}", f"engine.precision={precision}", *compiled_on(device)
    learner = learner_for(tiny(shards, *words), world_on(device))
    advance(learner, range(2))
    steps = [learner.loader.load(step) for step in range(2, 6)]
    if device == "cuda":
        steps = tree_map_only(torch.Tensor, torch.Tensor.pin_memory, steps)
    graphs = counters["stats"]["unique_graphs"]
    with refusing_to_wait_for(device):
        for step, loaded in enumerate(steps, 2):
            learner.update(step, loaded)
    assert counters["stats"]["unique_graphs"] == graphs > 0
    learner.check_finite()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_device_predicts_as_the_cpu_to_fp32s_precision(shards, device):
    backbone = "resnet18" if device == "cuda" else "small_cnn"
    train(
        tiny(shards, f"model.backbone={backbone}", "model.pretrained=false", "data.image_size=32")
    )
    pixels = torch.randint(256, (64, 32, 32, 3), dtype=torch.uint8).numpy()
    images = list(map(Image.fromarray, pixels))
    cpu, other = (Model("run", each).features(images) for each in ("cpu", device))
    assert abs(cpu - other).max() < 5e-5 * abs(cpu).max()  # TF32 rounds each input by up to 5e-4.


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_learns_with_cuda_graphs_and_loader_workers(shards, device):
    """On a CPU, `engine.cuda_graphs` does nothing."""
    torch._dynamo.reset()
    counters.clear()
    words = *compiled_on(device), "engine.cuda_graphs=true", "engine.precision=bf16"
    result = train(tiny(shards, "train.steps=60", "data.workers=2", *words))
    assert result["validation"]["accuracy"] > 0.8
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_a_studys_trial_can_use_the_device_after_its_fork(shards, device):
    """It could not, if any of the server's imports had started CUDA."""
    words = tiny(shards, f"engine.device={device}", f"run.dir={Path('run').absolute()}")
    log = Path("trial.log").absolute()
    with ForkServer() as server:
        rank = server.fork(
            Request(dict(map(read_word, words)), None, None, log, 1, dict(os.environ))
        )
        while rank.status is None:
            rank.receive()
    assert rank.status == 0, log.read_text()
    assert ("device" in result_of()["peak_memory_gb"]) == (device == "cuda")
