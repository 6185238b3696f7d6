"""What `auto` chooses for a GPU, what a run says as it starts, and the precision of inference."""

import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from torch.distributed.launcher.api import LaunchConfig

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.engine import advice, hardware, toolchain
from msda_dist.engine.evaluation import evaluate
from msda_dist.engine.hardware import Numerics, choose_numerics
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.models.backbone import Backbone
from msda_dist.serving.model import Model
from tests.jobs import learner_for, model_of, tiny, train

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
AUTO = EngineSettings(precision="fp32")


@pytest.fixture(autouse=True)
def _with_triton(monkeypatch):
    monkeypatch.setattr(toolchain, "has_triton", lambda: True)


@pytest.fixture
def headers(monkeypatch, tmp_path):
    """The folder of Python's headers, which the compiler is no longer told of."""
    folder, path = sysconfig.get_path("include"), sysconfig.get_path
    monkeypatch.setattr(
        sysconfig, "get_path", lambda n, *more: tmp_path if n == "include" else path(n, *more)
    )
    for variable in ("CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(variable, raising=False)
    return folder


@pytest.mark.parametrize(
    ("device", "steps", "keys", "compiles"),
    [
        (GPU, 499, {}, "nothing"),
        (GPU, 500, {}, "parts"),
        (GPU, 3_999, {}, "parts"),
        (GPU, 4_000, {}, "all"),
        (GPU, 500, {"micro_batches": 8}, "all"),
        (GPU, 10, {"cuda_graphs": True}, "all"),
        (GPU, 10**6, {"compile": False}, "nothing"),
        (GPU, 10**6, {"strategy": "deepspeed", "zero_stage": 3}, "nothing"),
        (CPU, 10**6, {}, "nothing"),
    ],
)
def test_auto_compiles_more_the_longer_a_run_is(device, steps, keys, compiles):
    numerics = choose_numerics(AUTO.model_copy(update=keys), device, steps)
    assert numerics.compile_backend == ("inductor" if compiles == "all" else None)
    assert numerics.parts_backend == (None if compiles == "nothing" else "inductor")


@pytest.mark.parametrize(("free_batches", "workers"), [(100, 12), (7, 2), (2, 0)])
def test_a_small_shared_memory_gets_fewer_workers(monkeypatch, free_batches, workers):
    monkeypatch.setattr(hardware, "cores", lambda: 32)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free_batches * 1000))
    assert hardware.choose_workers("auto", GPU, 1000) == workers
    assert (advice.on_few_workers("auto", workers, GPU) is None) == (workers == 12)
    assert hardware.choose_workers(5, GPU, 1000) == 5


@pytest.mark.parametrize(("side", "is_enlarged"), [(8, False), (16, True)])
def test_shards_smaller_than_the_input_are_warned_of(images, capsys, side, is_enlarged):
    build_shards(images, Path("small"), size=8)
    words = tiny("small", "train.steps=1", f"data.image_size={side}", "run.statistics=false")
    assert any("--size 16" in each for each in train(words)["warnings"]) == is_enlarged
    capsys.readouterr()
    assert main(["doctor", *words]) == is_enlarged
    assert ("enlarged" in capsys.readouterr().out) == is_enlarged


def test_without_pythons_headers_auto_runs_eagerly_and_says_so(headers, monkeypatch):
    assert choose_numerics(AUTO, GPU, 10**6).compile_backend is None
    assert "cannot include Python.h" in advice.on_not_compiling(AUTO, GPU, 10**6)
    assert advice.on_not_compiling(AUTO, GPU, 10) is None
    monkeypatch.setenv("CPATH", headers)
    assert choose_numerics(AUTO, GPU, 10**6).compile_backend == "inductor"
    assert advice.on_not_compiling(AUTO, GPU, 10**6) is None


@pytest.mark.parametrize(("command", "status"), [("train", 2), ("doctor", 1)])
def test_without_pythons_headers_compiling_is_refused(shards, headers, capsys, command, status):
    assert main([command, *tiny(shards, "engine.compile=true")]) == status
    said = "".join(capsys.readouterr())
    assert "cannot include Python.h" in said and "Install Python's headers" in said


def test_a_gpu_without_triton_is_not_compiled_for(monkeypatch):
    monkeypatch.setattr(toolchain, "has_triton", lambda: False)
    assert choose_numerics(AUTO, GPU, 10**6).compile_backend is None
    with pytest.raises(InputError, match="Triton is missing"):
        choose_numerics(AUTO.model_copy(update={"compile": True}), GPU, 1)


@pytest.mark.parametrize(("ranks", "is_cut"), [(8, False), (16, True)])
def test_the_graph_is_cut_at_ddps_buckets_only_across_nodes(monkeypatch, ranks, is_cut):
    for name, value in {"RANK": 0, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": 8}.items():
        monkeypatch.setenv(name, str(value))
    with torch._dynamo.config.patch(optimize_ddp=not is_cut):
        Numerics("fp32", "aot_eager").compiled(torch.sin)
        Numerics("fp32", "aot_eager").compiled_part(torch.cos)  # As a GPU's augmentation then is.
        assert torch._dynamo.config.optimize_ddp is is_cut


@pytest.mark.parametrize("compiles", [False, True])
def test_a_run_says_when_it_is_compiling(shards, capsys, compiles):
    torch._dynamo.reset()
    words = f"engine.compile={compiles}", "engine.compile_backend=aot_eager", "train.steps=1"
    train(tiny(shards, "method.name=source_only", "run.snapshots=0", *words))
    assert ("compiling" in capsys.readouterr().out) == compiles


@pytest.mark.parametrize(
    ("images", "side", "gpus", "ending"),
    [
        (512, 224, 8, None),
        (512, 96, 8, None),
        (16, 448, 1, None),
        (504, 224, 8, "512 images, and optim.lr with them; or use 4 GPUs."),
        (144, 224, 8, "or use 2 GPUs."),
        (96, 32, 8, "or give each run one GPU."),
        (32, 224, 1, "until a step has 64 images, and optim.lr with them."),
    ],
)
def test_a_gpu_with_too_little_to_do_is_warned_of(images, side, gpus, ending):
    warning = advice.on_idle_gpus(images, (side, side), World(0, gpus, GPU))
    assert warning.endswith(ending) if ending else warning is None
    assert advice.on_idle_gpus(images, (side, side), World(0, gpus, CPU)) is None


def test_a_run_starts_with_the_warning_of_an_idle_gpu(shards, monkeypatch, capsys):
    real = advice.on_idle_gpus
    monkeypatch.setattr(advice, "on_idle_gpus", lambda *a: real(*a[:2], World(0, 1, GPU)))
    train(tiny(shards, "train.steps=1"))
    assert "Warning: A GPU has too little to do: 18 images a step" in capsys.readouterr().err


def test_a_torchrun_that_ignores_its_shutdown_time_is_warned_of(shards, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "90")
    config = LaunchConfig(1, 1, 1)
    assert (advice.on_short_shutdown() is None) == (vars(config).get("shutdown_timeout") == 90)
    monkeypatch.delattr(LaunchConfig, "shutdown_timeout", raising=False)
    train(tiny(shards, "train.steps=1"))
    assert "kills ranks 30 s after a signal" in capsys.readouterr().err


@pytest.fixture
def kernels():
    """Torch's switches, set to TF32 as by a program that calls us."""
    both = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    before = [each.fp32_precision for each in both]
    for each in both:
        each.fp32_precision = "tf32"
    yield both
    for each, precision in zip(both, before, strict=True):
        each.fp32_precision = precision


def test_scores_cached_features_and_predictions_use_no_tf32(shards, kernels, tmp_path, monkeypatch):
    train(tiny(shards, "train.steps=1"))
    model, learner, seen = Model("run", "cpu"), learner_for(tiny(shards)), set()
    torch.save(model.network.backbone.net.state_dict(), "weights.pth")
    frozen = tiny(shards, "model.frozen=true", "model.pretrained=weights.pth")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    one_pass = Backbone.one_pass

    def watched(self, images, keys=None):
        if images.any():  # Building probes with a black image.
            seen.update(each.fp32_precision for each in kernels)
        return one_pass(self, images, keys)

    monkeypatch.setattr(Backbone, "one_pass", watched)
    for work in (
        lambda: evaluate(model_of(learner)),
        lambda: learner_for(frozen),
        lambda: model.predict(Image.new("RGB", (16, 16), "white")),
    ):
        seen.clear()
        work()
        assert seen == {"ieee"}
        assert [each.fp32_precision for each in kernels] == ["tf32", "tf32"]
