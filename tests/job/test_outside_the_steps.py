"""What a run spends beside its steps: the final pass, snapshots, scores and the stopwatch."""

import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from threadpoolctl import threadpool_info

from msda_dist import api
from msda_dist.config.resolving import config_from_words
from msda_dist.data.loading.feature_files import FeatureFiles
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.data.loading.subsets import joined
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.snapshots import snapshot_count
from msda_dist.errors import Paused
from msda_dist.job import training
from msda_dist.models.backbone import Backbone
from msda_dist.runs.scores import label_free_scores
from msda_dist.runs.settings import RunSettings
from msda_dist.runs.stopwatch import Stopwatch
from tests.jobs import ALONE, ROOT, learner_for, model_of, same_weights, tiny, train


@pytest.mark.parametrize("more", [[], ["method.name=source_only", "train.refit=centred"]])
def test_an_image_passes_through_the_final_model_once(shards, monkeypatch, more):
    passes, one_pass = Counter(), Backbone.one_pass

    def counted(self, images, keys=None):
        if not self.training:
            passes.update(image.numpy().tobytes() for image in images)
        return one_pass(self, images, keys)

    monkeypatch.setattr(Backbone, "one_pass", counted)
    result = train(tiny(shards, "run.snapshot_images=8", *more))
    assert len(passes) >= 31 + 44 + 25 and set(passes.values()) == {1}
    assert Path("run/statistics.safetensors").exists()
    assert api.evaluate("run")["accuracy"] == result["target"]["accuracy"]


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_kept_outputs_equal_those_of_a_plain_pass_in_any_order(shards, seed, on_disk):
    learner, random = learner_for(tiny(shards, f"train.seed={seed}")), np.random.default_rng(seed)
    parts = learner.method.eval(), learner.inference, learner.splits
    whole, cache = (
        joined([learner.splits.test, learner.splits.labelled[0]]),
        OutputCache(*parts, True, on_disk),
    )
    for _ in range(2):
        cache.keep(whole.where(random.random(len(whole)) < 0.3))
    asked = whole.where(random.random(len(whole)) < 0.7)
    images, labels = learner.inference.inputs.read(list(asked))
    logits, features = learner.method.predict(Pixels.for_model(images.float()))
    assert cache.predictions(asked).tolist() == logits.argmax(1).tolist()
    found = cache.outputs(asked)
    if on_disk:  # Another command finds them, and passes no image.
        learner.method.predict = None
        found = OutputCache(*parts, True, on_disk).outputs(asked)
    assert found.ids.tolist() == [sample.id for sample in asked]
    assert found.labels.tolist() == np.where(found.domains == 2, NO_LABEL, labels).tolist()
    assert cache.index(asked)[1].tolist() == labels.tolist()
    assert found.domains.tolist() == [2 if s.id in learner.splits.test.ids else 0 for s in asked]
    torch.testing.assert_close(
        [*map(torch.tensor, (found.logits, found.features))], [logits, features]
    )


def test_a_pass_names_its_domain_only_if_it_has_one(shards):
    learner, titles = learner_for(tiny(shards)), []
    source, target = learner.splits.labelled[0], learner.splits.test
    for subset in source, joined([source, target]):
        learner.inference.over(
            subset, lambda _: {}, lambda items, _, title: titles.append(title) or items
        )
    assert titles == [
        f"Running the network on {len(source)} images of {learner.splits.sources[0]}",
        f"Running the network on {len(source) + len(target)} images",
    ]


def test_outputs_on_the_disk_write_each_shard_once_and_leave_no_file_open(shards, monkeypatch):
    learner, written, keep = learner_for(tiny(shards, "train.seed=5")), [], FeatureFiles.keep
    monkeypatch.setattr(FeatureFiles, "keep", lambda *a: written.append(a[1]) or keep(*a))
    by_class = some_of_each_class(learner.splits.labelled, 99, learner.loader.store)
    cache = OutputCache(learner.method, learner.inference, learner.splits, on_disk=True)
    assert cache.outputs(by_class).ids.tolist() == by_class.sample_ids().tolist()
    assert len(written) == len(set(written)) < len(by_class.segments)
    files = {str(cache._store._files.path(shard)) for shard in written}
    assert not files & {mapped.path for mapped in psutil.Process().memory_maps()}


def test_outputs_have_each_images_group(images):
    files = sorted(shutil.copytree(images, Path("in")).glob("*/*/*"))
    rows = (
        f"{f.relative_to('in')},{f.parts[1]},{f.parts[2]},{f.parts[1]} {f.parts[2]}" for f in files
    )
    Path("in/labels.csv").write_text("\n".join(["path,domain,label,group", *rows]))
    api.build_shards("in/labels.csv", "grouped", workers=1)
    model = model_of(learner_for(tiny("grouped", "data.validation=0")))
    found = model.outputs(joined(model.cache.splits.labelled))
    cells = set(zip(found.domains, found.labels, found.groups, strict=True))
    assert len(cells) == len(set(found.groups)) == 2 * 3


def test_a_run_without_statistics_passes_no_source_and_ends_alike(shards, unbroken, monkeypatch):
    monkeypatch.setattr("msda_dist.stages.data.Data.source_sample", None)
    train(tiny(shards, "train.steps=12", "run.statistics=false"))
    assert not Path("run/statistics.safetensors").exists() and same_weights("run", unbroken)


def test_snapshots_take_a_bounded_share_unless_their_number_is_typed(shards):
    splits = learner_for(tiny(shards)).splits  # A snapshot has all its 100 images.
    counts = [snapshot_count(RunSettings(), steps, 20, splits) for steps in (1, 79, 80, 240, 10**6)]
    assert counts == [1, 1, 2, 4, 4]
    assert snapshot_count(RunSettings(snapshots=6), 1, 20, splits) == 6
    train(tiny(shards, "run.snapshots=auto"))
    assert [path.name for path in Path("run/snapshots").glob("step*")] == [
        "step-00000006.safetensors"
    ]


def test_costly_scores_of_many_classes_wait_to_be_asked_for():
    rows = np.eye(501)[:20], np.eye(20), None
    assert label_free_scores(*rows).keys() == {"infomax"}
    assert label_free_scores(*rows, all_scores=True).keys() == {"infomax", "bnm", "class_ami"}


def test_a_stopwatch_charges_each_second_once():
    clock = SimpleNamespace(now=2)
    stopwatch = Stopwatch("a", since=0, clock=lambda: clock.now)
    stopwatch.switch("b")
    clock.now = 3
    with stopwatch.timing("c"):
        clock.now = 7
    clock.now = 15
    assert stopwatch.read() == {"a": 2, "b": 9, "c": 4}


def test_the_result_says_where_the_seconds_of_every_start_went(shards):
    config, started = config_from_words(tiny(shards)), time.monotonic()
    with pytest.raises(Paused):
        training.run(config, 3, Stopwatch(since=started - 100))
    seconds = training.run(config).result["seconds"]
    total = seconds.pop("total")
    assert 100 < seconds["start_up"] < total <= 100 + time.monotonic() - started
    assert sum(seconds.values()) == pytest.approx(total, abs=0.01)
    assert all(seconds[part] > 0 for part in ("steps", "snapshots", "statistics", "checkpoints"))


@pytest.mark.parametrize(("ranks", "threads"), [(1, 1), (8, 3)])
def test_a_fit_gets_the_threads_of_the_ranks_that_wait(monkeypatch, ranks, threads):
    def counts():
        pools = (each for each in threadpool_info() if each["user_api"] == "blas")
        return torch.get_num_threads(), {pool["num_threads"] for pool in pools}

    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    before = counts()
    assert ALONE.on_rank_zero(counts, is_slow=True) == (
        threads,
        {threads} if ranks > 1 else before[1],
    )
    assert counts() == before


def test_a_misspelt_key_is_refused_before_any_large_import_but_torchs():
    large = "sklearn", "scipy", "timm", "torchvision", "transformers", "torch._dynamo", "pyarrow"
    code = (
        "import sys; from msda_dist.cli import main; status = main(['train', 'optim.lrr=1']); "
        f"print(status, [name for name in {large} if name in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "2 []\n" and "optim.lr" in done.stderr
