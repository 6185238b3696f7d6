"""That the vote on stopping is off the critical path. Real signals are in `job/test_kills.py`."""

from threading import Event
from unittest import mock

import torch

from msda_dist.engine import loop, stopping
from msda_dist.engine.world import World
from tests.jobs import learner_for, tiny


def test_a_vote_is_cast_on_the_hosts_before_a_step_and_is_read_after_it(shards):
    learner, calls = learner_for(tiny(shards, "train.steps=2")), []

    def all_reduce(votes, group, async_op):
        assert votes.is_cpu and group == "the hosts' group" and async_op
        calls.append("cast")
        return mock.Mock(wait=lambda: calls.append("read"))

    checkpointer = mock.Mock(saved_step=0, is_due=lambda step: False)
    world = World(0, 2, torch.device("cpu"), "the hosts' group")
    with (
        mock.patch.object(stopping, "is_alone", lambda: False),
        mock.patch.object(stopping.dist, "all_reduce", all_reduce),
        mock.patch.object(learner, "update", lambda *_, **__: calls.append("step")),
    ):
        assert list(loop.train(learner, mock.MagicMock(), checkpointer, Event(), world)) == [1, 2]
    assert calls == ["cast", "read", "cast", "step", "read", "step"]
