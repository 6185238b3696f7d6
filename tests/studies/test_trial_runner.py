"""Trials as forks of a process that has done the imports. Ray does not start here."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from msda_dist.config.resolving import config_from_words
from msda_dist.config.schema import flatten
from msda_dist.runs.child_python import python_module
from msda_dist.studies.cluster import slots
from msda_dist.studies.fork_server import ForkServer
from msda_dist.studies.trial_runner import TrialResources, TrialSpec, run_job
from tests.jobs import logged, result_of, same_weights, tiny, train


@pytest.fixture(scope="module")
def server():
    with ForkServer() as server:
        yield server


def job(server, shards, *words, ranks=1, cpus=1, pauses=None):
    values = dict(flatten(config_from_words(tiny(shards, *words)).model_dump(mode="json")))
    specs, resources = (
        [TrialSpec("trial", values, pauses or {})],
        TrialResources(ranks, cpus, 0, {}),
    )
    return run_job(specs, resources, server, Path.cwd(), lambda name: None)


def under_way(events):
    """Follow a job until its trial has logged a step, and return the trial's processes."""
    while not logged("trial"):
        assert next(events) == {}
    log = str(Path("trial/log.txt").resolve())
    return [p for p in psutil.Process().children(True) if log in {f.path for f in p.open_files()}]


def test_a_forked_trial_that_pauses_is_the_run_that_it_would_be_alone(server, shards):
    events = list(filter(None, job(server, shards, "method.name=cmsda", pauses={1: 3})))
    assert events == [{"rung": 1}, {"ended": "trial"}]
    train(tiny(shards, "method.name=cmsda"))
    assert same_weights("run", "trial") and result_of("trial")["resumed_from_step"] == 3


@pytest.mark.parametrize(("ranks", "cpus"), [(2, 1), (1, 2)])
def test_a_trial_has_the_ranks_and_the_threads_that_it_was_given(server, shards, ranks, cpus):
    list(job(server, shards, "train.steps=1", ranks=ranks, cpus=cpus))
    result = result_of("trial")
    assert result["engine"]["ranks"] == ranks
    assert result["provenance"]["hardware"]["threads_per_rank"] == cpus


def test_a_job_that_is_closed_saves_and_ends(server, shards):
    processes = under_way(events := job(server, shards, "train.steps=100000"))
    events.close()
    assert processes and not any(each.is_running() for each in processes)
    assert any(Path("trial/checkpoints").glob("step-*")) and not Path("trial/failure.txt").exists()


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_killed_rank_fails_its_trial_and_leaves_no_peer(server, shards, ranks):
    processes = under_way(events := job(server, shards, "train.steps=100000", ranks=ranks))
    assert len(processes) == ranks
    processes[-1].kill()
    assert list(events)[-1] == {"ended": "trial"}
    reason = Path("trial/failure.txt").read_text()
    assert "SIGKILL" in reason or "Another rank has died" in reason
    assert not any(each.is_running() for each in processes)


@pytest.mark.slow
def test_a_worker_whose_server_has_died_starts_another(shards):
    with ForkServer() as first:
        first.start()
    with ForkServer(first.address) as second:
        list(job(second, shards))
    assert result_of("trial")["steps"] == 6


def python(code):
    environment = python_module("")[1] | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.slow
def test_the_servers_imports_start_no_thread_and_do_not_initialise_cuda():
    python("""
import os, threading
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
import torch
calls = []
torch.cuda._device_count_nvml = lambda: 1  # As on a machine with a GPU.
torch._C._cuda_getDeviceCount = torch.cuda._lazy_init = lambda: calls.append(1) or 0
from msda_dist.studies import trial
trial.preload()
assert not calls and threading.active_count() == 1, (calls, threading.enumerate())
""")


def test_rays_workers_and_mlflows_mirror_start_without_torch():
    modules = "msda_dist.studies.ray_tune, msda_dist.studies.mlflow_mirror"
    python(f"import sys, {modules}; assert 'torch' not in sys.modules")


def test_a_node_holds_as_many_trials_as_its_scarcer_resource_allows():
    node = {"CPU": 32, "GPU": 2}
    shares = (1, 4, 0.25), (2, 1, 1), (1, 5, 0)
    assert [slots(TrialResources(*each, {}), node) for each in shares] == [8, 1, 6]
