"""`--dry-run`, against real runs on the CPU, against formulas, and without any data."""

import re
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.dry_run import counted_and_real
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.sources.descriptions import benchmarks
from msda_dist.job.dry_run import gpu_model
from msda_dist.job.dry_run.blank_shards import data_to_plan_for
from msda_dist.job.dry_run.counting import count
from msda_dist.job.dry_run.estimating import Machine, Workload, estimate
from msda_dist.job.dry_run.meta_device import Counter, empty
from msda_dist.job.dry_run.plan import rounded
from msda_dist.job.preparation import open_data, prepare
from msda_dist.models import building
from tests.jobs import ALONE, WITHOUT_NAMES, tiny, train
from tests.specs import invented, write_spec

GHOST = "model.norm=ghost", "model.ghost_groups=2"
SMALL = "model.backbone=small_cnn", "data.image_size=16"


@pytest.fixture
def plan(capsys, monkeypatch):
    """The output of a dry run, which must fetch no weights and leave no file."""

    def run(*words):
        before = sorted(Path().rglob("*"))
        monkeypatch.setattr(building, "_load_published", None)
        capsys.readouterr()
        assert main([*words, "--dry-run"]) == 0
        assert sorted(Path().rglob("*")) == before
        return capsys.readouterr().out

    return run


def total(text, name):
    return float(re.search(rf"^  {name} +~?([\d,.]*\d)", text, re.M)[1].replace(",", ""))


def rows(text):
    """Those of the first table, which follows the totals."""
    lines = text.split("\n\n")[1].splitlines()
    cells = (line.split("|")[1:-1] for line in lines if line.startswith("| "))
    return {first.strip(): [cell.strip() for cell in rest] for first, *rest in cells}


@pytest.mark.parametrize(
    "words",
    [
        ("method.name=cmsda",),
        ("method.name=cmsda", *GHOST, "engine.micro_batches=2"),
        ("method.name=mcd",),
        ("method.name=cmss", "engine.activation_checkpointing=true"),
    ],
    ids=" ".join,
)
def test_the_counts_are_those_of_a_real_step(shards, words):
    """torch's own counter and its allocator watch the real one, which also has workspaces."""
    larger = "data.image_size=32", "data.source_batch=48", "data.target_batch=24"
    counts, flops, peak = counted_and_real(tiny(shards, *larger, *words))
    assert counts.step.flops == flops
    assert counts.peak <= peak <= 1.35 * counts.peak


def test_every_method_can_be_counted(shards):
    def flops(name):
        prepared = prepare(config_from_words(tiny(shards, f"method.name={name}")), ALONE)
        return count(prepared, prepared.config, 1).step.flops

    least = flops("source_only")
    ratios = {name: flops(name) / least for name in WITHOUT_NAMES}
    assert ratios.pop("shot") == pytest.approx(0.75)  # Half its steps have the 6 target images.
    assert not {name: ratio for name, ratio in ratios.items() if not 0.99 <= ratio < 12}


def test_grouped_convolutions_and_attention_follow_their_formulas():
    images, weight, tokens = (
        empty(*shape, dtype=torch.float32).requires_grad_()
        for shape in ((2, 8, 5, 5), (8, 1, 3, 3), (2, 3, 10, 16))
    )
    with Counter() as depthwise:
        F.conv2d(images, weight, padding=1, groups=8).sum().backward()
    assert depthwise.work.flops == 3 * 2 * images.numel() * 9
    with Counter() as attention:
        F.scaled_dot_product_attention(tokens, tokens, tokens)
    assert attention.work.flops == 2 * 2 * (2 * 3) * 10 * 10 * 16


def test_the_disk_is_what_a_real_run_takes(shards):
    words = tiny(shards, "optim.name=adamw", "run.checkpoint_every=2", "run.statistics=false")
    config = config_from_words([*words, "method.name=cmss", "run.keep_checkpoints=5"])
    workload = Workload(config, Machine(gpu_model.gpu_called("a100"), 1, 1))
    planned = estimate(workload, config, make_splits(open_data(config), config.data, 0), 6)
    train([*words, "method.name=cmss", "run.keep_checkpoints=5"])

    def size(*patterns):
        return sum(path.stat().st_size for each in patterns for path in Path("run").glob(each))

    assert planned.checkpoints == pytest.approx(size("checkpoints/*/*"), rel=0.03)
    assert planned.other_files == pytest.approx(size("model.*", "snapshots/*"), rel=0.1)


def test_a_benchmark_is_planned_from_its_official_counts_with_the_totals_first(plan):
    text = plan("train", "domainnet", "data.target=real", "model.backbone=resnet10t", "--gpus", "8")
    assert total(text, "steps") == round(40 * 5 * 33_525 / 576)  # Clipart is the smallest source.
    first = text.partition("\n\n")[0]
    assert re.search(r"GPU-hours.* on 8 × A100.*GB of 80.*download ~18 GB, shards", first, re.S)
    assert "checkpoints ~" in first and "official counts of DomainNet" in text


def test_blank_shards_give_the_plan_of_real_ones(shards, plan):
    words = [word for word in tiny(shards) if not word.startswith(("engine.dev", "train.steps"))]
    sizes = {n: d.count for n, d in open_data(config_from_words(words)).manifest.domains.items()}
    images = ",".join(f"{name}={size}" for name, size in sizes.items())
    real = plan("train", *words)
    blank = plan("train", *words, "--images", images, "--classes", "3")
    assert (total(real, "steps"), rows(real)) == (total(blank, "steps"), rows(blank))
    assert "shards ~" in blank and "shards ~" not in real


@pytest.mark.parametrize("name", benchmarks())
def test_every_benchmark_has_the_sizes_that_a_plan_needs(name):
    data = data_to_plan_for(name, {}, None, None)
    assert data.download_bytes and data.classes > 1
    assert all("train" in splits for splits in data.counts.values())
    assert data.protocol == "whole" or all("test" in splits for splits in data.counts.values())


def test_a_run_that_is_too_large_gets_the_micro_batches_that_fit(plan):
    words = "train", "domainnet", "data.target=real", "model.backbone=small_cnn", "--gpu", "T4"
    table = rows(text := plan(*words, "data.source_batch=1152"))
    memory = [float(table[f"engine.micro_batches={n}"][0]) for n in (1, 2, 4, 8)]
    assert memory == sorted(memory, reverse=True) and memory[0] > 16
    fitting = [name for name, cells in table.items() if cells[2] == "yes"]
    assert f"GB of 16, with {fitting[0]}\n" in text
    # These would change the result under `sync`, so only recomputing is on offer.
    text = plan(*words, "model.norm=sync", "data.source_batch=5760")
    assert "engine.activation_checkpointing=true" in rows(text) and "use more ranks" in text


def test_a_study_has_its_hours_by_method_and_shares_them_among_gpus(plan):
    words = "tune", "pacs", "methods=source_only,cmsda", "seeds=0,1", "model.backbone=small_cnn"
    table = rows(text := plan(*words, "--gpus", "4", "--gpu", "v100"))
    assert total(text, "trials") == 3 * 4 * 2
    # An epoch is three times the smallest source: photo, or with that as the target, art_painting.
    steps = 2 * (3 * round(30 * 3 * 1670 / 32) + round(30 * 3 * 2048 / 32))
    assert table["cmsda"][:2] == ["8", f"{steps:,}"] and total(text, "steps") == 3 * steps
    hours = {name: float(table[name][2][1:]) for name in table if name != "method"}
    assert hours["cmsda"] > 1.5 * hours["source_only"]
    assert total(text, "time") == pytest.approx(sum(hours.values()), rel=0.1)
    minutes = float(re.search(r"~([\d.]+) minutes on 4 × V100", text)[1])
    assert minutes == pytest.approx(60 * total(text, "time") / 4, rel=0.1)


def test_a_study_on_a_cpu_is_timed_and_leaves_out_what_has_finished(shards, plan):
    spec = write_spec(shards, grid={"train.steps": [5, 10_000, 1_000_000]})
    invented(spec, lambda _, values, *__: (0.5, 0.5) if values["train.steps"] == 5 else None)
    text = plan("tune", spec, "--out", "study")
    assert "2 to run, of 3" in text and total(text, "steps") == 1_010_000
    short, long = map(float, re.findall(r"train.steps=\d+ .* ~([\d.]+) \|", text))
    assert long > 50 * short > 0 and "CPU" in text.partition("\n\n")[0]
    invented(spec, lambda *_: (0.5, 0.5))
    assert "0 to run, of 3" in plan("tune", spec, "--out", "study")


def test_a_frozen_backbones_features_are_computed_once_for_all_trials(plan):
    words = "tune", "domainnet", "methods=dann", "model.frozen=true", *SMALL
    width = building.build_backbone("small_cnn", False, (16, 16)).width
    assert f"features ~{rounded(586_575 * width * 4 / 1e6)} MB" in plan(*words, "seeds=0")


def test_a_branch_trains_only_the_steps_after_its_parents(shards, plan):
    train(tiny(shards))
    assert total(plan("train", "train.from=run@6", "train.steps=10"), "steps") == 4
    shutil.rmtree("run/checkpoints")
    assert main(["train", "train.from=run@6", "--dry-run"]) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train data.root=nowhere --dry-run", "run.benchmark=pacs, or give the counts"),
        ("train pacs data.target=sketch --dry-run --timed", "--timed needs the shards"),
        ("train pacs data.target=sketch --dry-run --gpu H10", "H100"),
        ("train pacs data.target=sketch --dry-run --gpus 7", "7 ranks do not divide it"),
        ("train pacs data.target=scetch --dry-run", "sketch"),
        ("train pacs --gpus 8", "Add --dry-run"),
        ("train --dry-run --images a=5,b=5", "both --images and --classes"),
        ("train --dry-run --images a=5,b=999999999 --classes 3", "up to 20,000,000 images"),
        ("tune pacs methods=dann resources.ranks=2 --dry-run --gpus 1", "too few"),
        ("tune pacs", "Give --out"),
    ],
)
def test_bad_input_is_refused_with_its_fix(words, message, capsys):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err


def test_a_loss_that_reads_a_value_is_refused_by_name(shards, capsys):
    Path("peeking.py").write_text(
        "from msda_dist.methods.source_only import SourceOnly\n"
        "class Peeking(SourceOnly):\n"
        "    name = 'peeking'\n"
        "    def loss(self, batch):\n"
        "        batch.source.labels.max().item()\n"
    )
    assert main(["train", *tiny(shards, "method.name=peeking.py"), "--dry-run"]) == 2
    assert "peeking cannot be counted" in capsys.readouterr().err


@given(st.floats(1e-6, 1e12))
def test_a_rounded_figure_is_near_and_has_no_exponent(value):
    assert float(rounded(value).replace(",", "")) == pytest.approx(value, rel=0.051)
    assert "e" not in rounded(value)
