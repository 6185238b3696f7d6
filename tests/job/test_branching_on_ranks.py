"""Branches and guards in real jobs, with a method that has a teacher and a queue."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from msda_dist import api
from tests.jobs import ROOT, finish, logged, result_of, same_weights, started, tiny, torchrun, train

pytestmark = pytest.mark.filterwarnings("ignore:The run in")


def words(shards, *more):
    method = f"method.name={ROOT}/examples/mean_teacher.py", "method.queue_size=30"
    groups = "model.norm=ghost", "model.ghost_groups=6", "data.target_batch=12"
    saving = "run.checkpoint_every=3", "run.keep_checkpoints=9", "run.statistics=false"
    return tiny(shards, *method, *groups, *saving, *more)


def zero(stage):
    return "engine.strategy=deepspeed", f"engine.zero_stage={stage}"


def assert_ends_like(branch, parent, tolerance=0):
    """The whole state: weights, momentum, the teacher and the queue."""
    ours, theirs = (
        load_file(Path(run, "checkpoints/step-00000006/state.safetensors"))
        for run in (branch, parent)
    )
    assert all(any(part in name for name in ours) for part in ("optimiser/", "teacher", "queue"))
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    assert [line["step"] for line in logged(branch)] == [4, 5, 6]


def branch(ranks, name, *more):
    given = ["train.from=run@3", f"run.dir={name}", *more]
    finish(torchrun(ranks, given)) if ranks > 1 else train(given)
    assert result_of(name)["engine"]["ranks"] == ranks
    return name


@pytest.mark.parametrize("other", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_under_ddp_a_branch_has_its_parents_bits_and_on_other_ranks_its_result(shards, other):
    finish(torchrun(2, words(shards, "engine.precision=fp64")))
    assert_ends_like(branch(2, "same"), "run")
    assert_ends_like(branch(other, "other"), "run", 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_under_zero_too(shards, stage):
    """ZeRO has no fp64, and in fp32 a ghost group of two images magnifies every rounding."""
    finish(torchrun(2, words(shards, *zero(stage), "model.norm=sync")))
    assert_ends_like(branch(2, "same"), "run")
    assert same_weights("same", "run") and result_of("same")["engine"]["zero_stage"] == stage
    assert_ends_like(branch(3, "three", *zero(3 - stage)), "run", 1e-4)
    assert_ends_like(branch(1, "ddp", "engine.strategy=ddp"), "run", 1e-4)
    assert api.evaluate("run", step=6)["accuracy"] == result_of()["target"]["accuracy"]


@pytest.mark.slow
def test_new_parts_and_a_new_optimiser_start_alike_under_zero_and_ddp(shards):
    train(words(shards))
    changes = "optim.name=adamw", "optim.lr=1e-5", "method.queue_size=20"
    assert_ends_like(branch(2, "zero", *changes, *zero(3)), branch(1, "ddp", *changes), 1e-4)


@pytest.mark.slow
def test_ranks_that_cannot_continue_a_run_are_offered_a_branch(shards):
    given = words(shards, "model.ghost_groups=2")
    train(given)
    Path("run/result.json").unlink()
    with started(torchrun(3, given)) as job:
        assert job.wait()
    (command,) = re.findall(r"launch: msda train (.*)", job.output)
    assert "so this run has model.ghost_groups=3" in finish(
        torchrun(3, [*shlex.split(command), "train.steps=8"])
    )


@pytest.mark.slow
def test_a_collapse_stops_all_ranks_under_zero_and_the_best_checkpoint_stays(shards):
    faulty = f"method.name={ROOT}/tests/job/faulty.py", "method.dead_from=25", "train.steps=100"
    guards = "run.stop_on=collapse", "run.keep_best=infomax", "run.checkpoint_every=10"
    with started(torchrun(2, tiny(shards, *faulty, *guards, *zero(3)))) as job:
        assert job.wait()
    failure = json.loads(Path("run/failure.json").read_text())
    assert (failure["step"], failure["ranks"], logged()[-1]["step"]) == (60, [0, 1], 60), job.output
    assert job.output.count("msda: ") == 1 and "@20 " in failure["advice"]
    assert api.evaluate("run", step="best")["step"] in (10, 20)
