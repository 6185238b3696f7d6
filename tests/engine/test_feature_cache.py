"""Training on a frozen backbone's cached features."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from msda_dist.data.loading.inputs import Pixels
from msda_dist.errors import InputError
from msda_dist.models.backbone import Backbone
from msda_dist.models.building import build_backbone
from msda_dist.runs.reader import RunReader
from msda_dist.serving.model import Model
from msda_dist.serving.predictor import model_outputs
from msda_dist.storage import work_lock
from tests.jobs import (
    WITHOUT_NAMES,
    advance,
    finish,
    learner_for,
    same_weights,
    tiny,
    torchrun,
    train,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").rglob("*.npy"))


@pytest.fixture
def frozen(shards, tmp_path):
    torch.manual_seed(0)
    torch.save(build_backbone("small_cnn", False, (16, 16)).net.state_dict(), "weights.pth")
    words = "model.frozen=true", f"model.pretrained={tmp_path}/weights.pth"
    return lambda *more: tiny(shards, *words, *more)


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each pass through a backbone."""
    counts, one_pass = [], Backbone.one_pass

    def counting(self, images, keys=None):
        counts.append(len(images) * bool(images.any()))  # Building probes with a black image.
        return one_pass(self, images, keys)

    monkeypatch.setattr(Backbone, "one_pass", counting)
    return counts


def test_each_image_passes_once_for_all_runs_and_the_backbone_stays(frozen, passes):
    train(frozen())
    train(frozen("run.dir=other", "train.seed=1", "data.target=blue", "method.name=cmss"))
    assert sum(passes) == 100 + 2 * 15  # Each run also shows its final model 15 of noise.
    stored = load_file("run/model.safetensors")
    for name, tensor in torch.load("weights.pth").items():
        assert torch.equal(stored[f"backbone.net.{name}"], tensor)


def test_cached_features_are_those_of_the_pixels_and_of_no_other_setting(frozen, cache):
    for more in [(), ("data.image_size=12",), ("model.pretrained=false",)]:
        learner = learner_for(frozen(*more))
        samples, reader = list(learner.loader.splits.test)[::-1], learner.loader.inputs.reader
        (features, labels), (pixels, same_labels) = (
            learner.loader.inputs.read(samples),
            reader.read(samples),
        )
        backbone = learner.method.backbone.eval()
        torch.testing.assert_close(features, backbone.inputs_from(Pixels.for_model(pixels.float())))
        assert (labels == same_labels).all()
    assert len(cache()) == 3 * len(reader.store.manifest.shards)


def test_a_damaged_cache_is_filled_again_by_two_ranks_as_by_one(frozen, cache):
    train(frozen("method.name=source_only"))
    whole = [np.load(path) for path in cache()]
    for number, path in enumerate(cache()):
        path.write_bytes(path.read_bytes()[: 70 * number])
    finish(torchrun(2, frozen("method.name=source_only", "run.dir=ranks")))
    for path, expected in zip(cache(), whole, strict=True):
        np.testing.assert_allclose(np.load(path), expected, atol=1e-6)


def files_and_shards(words):
    loader = learner_for(words).loader
    return loader.inputs.files, loader.store.manifest.shards


@pytest.mark.parametrize("spoilt", [slice(128, None), slice(-40, -39), slice(700, 701)])
def test_a_file_with_any_wrong_byte_is_computed_again(frozen, spoilt):
    files, (shard, *_) = files_and_shards(frozen())
    content = bytearray(whole := files.path(shard).read_bytes())
    content[spoilt] = bytes(255 if len(whole[spoilt]) == 1 and not b else 0 for b in whole[spoilt])
    files.path(shard).write_bytes(content)
    learner_for(frozen())
    assert files.path(shard).read_bytes() == whole != content


def test_each_precision_has_its_files(frozen, cache):
    _, shards = files_and_shards(frozen())
    learner_for(frozen("engine.precision=bf16"))  # The features are in fp32 all the same.
    assert len(cache()) == len(shards)
    learner_for(frozen("engine.precision=fp64"))
    assert len(cache()) == 2 * len(shards)


def test_files_of_version_1_are_taken_over_if_they_are_sound(frozen, passes):
    files, shards = files_and_shards(frozen())
    right = [np.array(files.open(shard)) for shard in shards]
    stored = [features.copy() for features in right]
    stored[0][1, :] = 0
    stored[1] = stored[1].astype(np.float16).astype(np.float32)
    for shard, features in zip(shards, stored, strict=True):
        name = json.dumps([1, *files.extractor]).encode() + files.contents(shard)
        np.save(files.folder / f"{hashlib.sha256(name).hexdigest()[:32]}.npy", features)
        files.path(shard).unlink()
    passes.clear()
    learner_for(frozen())
    assert sum(passes) == sum(min(4, s.count) for s in shards[1:]) + sum(
        s.count for s in shards[:2]
    )
    for shard, features in zip(shards, right, strict=True):
        np.testing.assert_allclose(files.open(shard), features, atol=1e-6)


def test_a_frozen_job_is_waited_for_only_while_it_shows_progress(frozen, monkeypatch, capsys):
    files, (shard, *_) = files_and_shards(frozen())
    files.path(shard).unlink()
    monkeypatch.setattr(work_lock, "PATIENCE", 0.3)
    signs = iter([1, 2, 3, 4])
    monkeypatch.setattr(work_lock, "_latest_progress", lambda _: next(signs, 4))
    with FileLock(files.path(shard).with_suffix(".lock")):
        train(frozen("train.steps=1"))
    said = capsys.readouterr().out
    assert "Waiting for another job" in said and "has stalled" in said
    assert next(signs, None) is None and files.has(shard)


@pytest.mark.parametrize("name", sorted(set(WITHOUT_NAMES) - {"wbn"}))
def test_every_methods_stored_model_predicts_from_pixels_as_its_run_did(frozen, name):
    train(words := frozen(f"method.name={name}"))
    loader, (last,) = learner_for(words).loader, RunReader(Path("run")).snapshots(1)
    pixels, _ = loader.inputs.reader.read(list(loader.splits.test))
    probabilities = model_outputs(Model("run", "cpu"), Pixels.for_model(pixels))["probabilities"]
    np.testing.assert_allclose(probabilities, last.target("probabilities"), atol=1e-5)


def test_the_strong_view_drops_features_and_keeps_their_mean(frozen):
    learner = learner_for(frozen("augment.cutout=0.25", "data.target_batch=200"))
    views = learner.batch(0, learner.loader.load(0)).target.views
    factors = (views["strong"].images / views["weak"].images)[views["weak"].images > 0]
    assert (factors == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert factors.mean() == pytest.approx(1, abs=0.03)


def test_what_needs_pixels_is_refused_and_false_is_the_default(frozen, shards):
    for word, reason in [("method.mix=cutmix", "needs pixels"), ("method.name=wbn", "inside")]:
        with pytest.raises(InputError, match=reason):
            advance(learner_for(frozen(word)), [0])
    train(tiny(shards))
    train(tiny(shards, "model.frozen=false"))
    train(tiny(shards, "model.frozen=false", "run.dir=again"))
    assert same_weights("run", "again")
