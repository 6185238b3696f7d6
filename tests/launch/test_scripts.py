"""The launch scripts, run for real on CPUs. `make cluster-check` runs Slurm's."""

import os
import sys
from pathlib import Path

import pytest

from tests.jobs import ROOT, finish, free_port, result_of, tiny

pytestmark = pytest.mark.slow


def environment(**more):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {"PATH": path, "GPUS": "2", "PORT": str(free_port()), **more}


@pytest.mark.parametrize(
    ("script", "variables"),
    [
        ("one_node.sh", {}),
        ("several_nodes.sh", {"NODES": "1", "NODE_RANK": "0", "HEAD": "127.0.0.1"}),
        ("deepspeed.sh", {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": "2"}),
    ],
)
def test_a_script_trains(shards, script, variables):
    finish([ROOT / "launch" / script, *tiny(shards)], env=environment(**variables))
    engine = result_of()["engine"]
    assert (engine["ranks"], engine["strategy"] == "deepspeed") == (2, script == "deepspeed.sh")
