"""What only a GPU can show. `make gpu-check` runs these."""

import pytest
import torch
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map, tree_map_only

from msda_dist.engine.world import World
from msda_dist.serving.model import Model
from tests.jobs import advance, learner_for, tiny, train

pytestmark = pytest.mark.gpu

GPU = World(0, 1, torch.device("cuda", 0))


@pytest.mark.parametrize("mix", ["mixup", "cutmix"])
def test_the_gpus_views_are_the_cpus(shards, mix):
    words = tiny(shards, f"method.mix={mix}", "data.image_size=32")
    cpu, gpu = learner_for(words), learner_for(words, GPU)
    for step in range(4):
        batch = tree_map(torch.Tensor.cpu, gpu.batch(step, gpu.loader.load(step)))
        expected = cpu.batch(step, cpu.loader.load(step))
        assert torch.equal(batch.source.labels, expected.source.labels)
        for side, own in zip(batch[:2], expected[:2], strict=True):
            for name, view in side.views.items():
                assert (view.images - own.views[name].images).abs().mean() < 1 / 255


@pytest.mark.parametrize(("name", "precision"), [("cmsda", "bf16"), ("cmss", "fp16")])
def test_a_step_neither_waits_for_the_gpu_nor_compiles_again(shards, name, precision):
    torch._dynamo.reset()
    words = f"method.name={name}", f"engine.precision={precision}", "engine.compile=true"
    learner = learner_for(tiny(shards, *words), GPU)
    advance(learner, range(2))
    steps = [
        tree_map_only(torch.Tensor, torch.Tensor.pin_memory, learner.loader.load(step))
        for step in range(2, 6)
    ]
    graphs = counters["stats"]["unique_graphs"]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step, loaded in enumerate(steps, 2):
            learner.update(step, loaded)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert counters["stats"]["unique_graphs"] == graphs
    learner.check_finite()


def test_the_gpu_predicts_as_the_cpu_to_fp32s_precision(shards):
    train(tiny(shards, "model.backbone=resnet18", "model.pretrained=false", "data.image_size=64"))
    pixels = torch.randint(256, (64, 64, 64, 3), dtype=torch.uint8)
    cpu, gpu = (Model("run", device).run(pixels)[1] for device in ("cpu", "cuda"))
    assert abs(cpu - gpu).max() < 5e-5 * abs(cpu).max()  # TF32 rounds each input by up to 5e-4.


def test_it_learns_with_cuda_graphs_and_loader_workers(shards):
    torch._dynamo.reset()
    counters.clear()
    words = "engine.compile=true", "engine.cuda_graphs=true", "engine.precision=bf16"
    result = train(tiny(shards, "engine.device=cuda", "train.steps=60", "data.workers=2", *words))
    assert result["validation"]["accuracy"] > 0.8
    assert not counters["inductor"]["cudagraph_skips"]
