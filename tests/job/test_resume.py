"""Stopping and continuing in one process. `test_kills.py` does it to real jobs."""

import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.errors import Failure, InputError, RunStopped
from msda_dist.methods import cmsda
from tests.jobs import logged, same_weights, started, tiny, train


@pytest.fixture
def words(shards):
    return tiny(shards, "train.steps=12", "run.checkpoint_every=3")


@pytest.fixture
def stopped(words, interrupt):
    """A run with checkpoints at steps 6 and 7."""
    interrupt(6, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(RunStopped, match="saved at step 7 of 12"):
        train(words)


def checkpoints():
    return sorted(
        path.name.removeprefix("step-").lstrip("0") for path in Path("run/checkpoints").iterdir()
    )


def assert_continues_from(step, words, unbroken):
    assert train(words)["resumed_from_step"] == step
    assert [line["step"] for line in logged()] == list(range(1, 13))
    assert same_weights("run", unbroken)


@pytest.mark.usefixtures("stopped")
class TestAStoppedRun:
    def test_it_continues_with_harmless_changes_and_moved_shards(self, words, shards, unbroken):
        assert checkpoints() == ["6", "7"]
        with Path("run/metrics.jsonl").open("a") as log:
            log.write('{"step": 8, "lo')
        shutil.copytree(shards, "moved")
        assert_continues_from(7, [*words, "data.root=moved", "data.workers=1"], unbroken)

    @pytest.mark.parametrize("file", ["state.safetensors", "checkpoint.json"])
    def test_a_damaged_checkpoint_falls_back_to_the_one_before(self, words, unbroken, capsys, file):
        path = Path("run/checkpoints/step-00000007", file)
        path.write_bytes(path.read_bytes()[:-9] + b"123456789")
        assert_continues_from(6, words, unbroken)
        assert "step-00000007 is damaged" in capsys.readouterr().err

    def test_a_checkpoint_from_a_later_release_is_refused_and_kept(self, words):
        path = Path("run/checkpoints/step-00000007/checkpoint.json")
        path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 9'))
        with pytest.raises(InputError, match="Upgrade msda_dist"):
            train(words)
        assert checkpoints() == ["6", "7"]

    def test_a_changed_config_is_refused_with_the_difference(self, words):
        before = Path("run/config.yaml").read_text()
        with pytest.raises(
            InputError, match=r"optim.lr: was 0.02, is now 0.5\n  train.seed: was 0"
        ):
            train([*words, "optim.lr=0.5", "train.seed=1"])
        assert Path("run/config.yaml").read_text() == before

    def test_changed_data_is_refused(self, words, images):
        shutil.copytree(images, "edited")
        Path("edited/green/cat/0.png").unlink()
        build_shards(Path("edited"), Path("other"), shard_samples=10)
        with pytest.raises(InputError, match=r"run:\n  shards of green: was .*\nUndo"):
            train([*words, "data.root=other"])

    def test_a_full_disk_is_explained_and_costs_no_checkpoint(self, words, unbroken):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        try:
            with pytest.raises(RunStopped, match="the disk is full"):
                train(words)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert checkpoints() == ["6", "7"]
        assert_continues_from(7, words, unbroken)


def test_a_run_that_stopped_after_its_last_step_is_only_evaluated(words, unbroken):
    shutil.copytree(unbroken, "run")
    for name in ("result.json", "model.safetensors"):
        Path("run", name).unlink()
    assert_continues_from(12, words, unbroken)


def test_a_finished_run_says_so_and_is_left_alone(words, unbroken, capsys):
    shutil.copytree(unbroken, "run")
    files = [path for path in Path("run").rglob("[!.]*") if path.is_file()]
    before = [path.stat().st_mtime_ns for path in files]
    assert main(["train", *words]) == 0
    assert "already finished" in capsys.readouterr().out
    assert [path.stat().st_mtime_ns for path in files] == before


def test_a_second_job_cannot_enter_the_folder(words, interrupt, unbroken):
    second = []
    command = [sys.executable, "-m", "msda_dist.train", *words]

    def start_another():
        with started(command) as job:
            second.extend([job.wait(), job.output])

    interrupt(2, start_another)
    assert_continues_from(None, words, unbroken)
    assert second[0] == 2
    assert "Another job is writing" in second[1]


def test_a_folder_with_someone_elses_config_is_not_overwritten(words):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("mine")
    with pytest.raises(InputError, match="would overwrite its config"):
        train(words)


@pytest.mark.parametrize(
    ("poison", "expected"),
    [
        (lambda loss: loss + torch.inf, "not finite at step 5, in: contrastive\\."),
        (lambda loss: loss + (loss - loss.detach()).sqrt(), "step 6"),
    ],
)
def test_divergence_is_named_and_is_never_saved(words, interrupt, monkeypatch, poison, expected):
    def poisoned(*arguments, sound=cmsda.interpolated_contrastive, **named):
        loss, share = sound(*arguments, **named)
        return poison(loss), share

    interrupt(4, lambda: monkeypatch.setattr(cmsda, "interpolated_contrastive", poisoned))
    with pytest.raises(Failure, match=expected):
        train([*words, "run.log_every=100"])
    assert checkpoints() == ["3"]


def test_weights_that_the_last_update_ruined_are_not_saved(words, interrupt, monkeypatch):
    def with_infinite_gradient(*arguments, sound=cmsda.mixed_cross_entropy):
        loss = sound(*arguments)
        return (loss - loss.detach()).sqrt()

    interrupt(5, lambda: monkeypatch.setattr(cmsda, "mixed_cross_entropy", with_infinite_gradient))
    with pytest.raises(Failure, match=r"After step 6, model/backbone\S+ is not finite"):
        train(words)
    assert checkpoints() == ["3"]


@pytest.mark.parametrize(
    "allocate", [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: bytes(2**60)]
)
def test_lack_of_memory_names_the_setting_and_the_folder_takes_the_change(
    words, interrupt, allocate
):
    interrupt(0, allocate)
    with pytest.raises(Failure, match=r"Out of memory. Lower data.source_batch \(12\)"):
        train(words)
    assert train([*words, "data.source_batch=6"])["steps"] == 12
