"""Joining and leaving a job, on real stores and groups."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.profiler import profile

from msda_dist import collectives, devices
from msda_dist.engine import world
from msda_dist.engine.settings import EngineSettings
from msda_dist.errors import RunStopped
from tests.jobs import advance, learner_for, tiny

TIMEOUT = timedelta(seconds=20)


@pytest.fixture
def forced(monkeypatch):
    monkeypatch.setattr(collectives, "_forced", True)
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def test_no_restarted_rank_sees_the_mark_of_an_earlier_nccl_time_out(monkeypatch):
    launchers = dist.HashStore()
    launchers.set("exception_dump", "1")
    ranks = iter([(launchers, rank, 3) for rank in (2, 1, 0)])
    monkeypatch.setattr(dist, "rendezvous", lambda *_, **__: ranks)

    def sees_the_mark(_):
        return world.fresh_store(TIMEOUT).underlying_store.check(["exception_dump"])

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(sees_the_mark, range(3))) == [False] * 3


@pytest.mark.parametrize(
    ("ending", "last"),
    [(None, ["wait", "destroy"]), (RunStopped, ["wait", "destroy"]), (KeyboardInterrupt, [])],
)
def test_cuda_graphs_go_before_the_group_however_a_job_ends(forced, monkeypatch, ending, last):
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(world, "device_of_this_rank", lambda _: torch.device("cuda", 0))
        patch.setitem(devices.BACKENDS, "cuda", "gloo")
        patch.setattr(torch.compiler, "reset", lambda: calls.append("reset"))
        patch.setattr(gc, "collect", lambda: calls.append("collect"))
        patch.setattr(torch.cuda, "synchronize", lambda _: calls.append("wait"))
        patch.setattr(dist, "destroy_process_group", lambda: calls.append("destroy"))
        with (
            pytest.raises(ending) if ending else nullcontext(),
            world.init_distributed(EngineSettings()),
        ):
            if ending:
                raise ending
    assert calls == ["reset", "collect", *last]


def test_one_rank_forced_to_communicate_makes_the_same_update(shards, forced):
    words = tiny(shards, "engine.precision=fp64", "method.contrastive_weight=1")
    alone = learner_for(words)
    advance(alone, range(2))
    with world.init_distributed(EngineSettings(device="cpu")) as one:
        learner = learner_for(words, one)
        with profile() as trace:
            advance(learner, range(2))
    assert {"gloo:all_gather", "gloo:all_reduce"} <= {event.name for event in trace.events()}
    torch.testing.assert_close(learner.strategy.state(), alone.strategy.state(), rtol=0, atol=1e-9)
