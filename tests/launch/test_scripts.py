"""The launch scripts, run for real on CPUs. Slurm's three commands are stood in for."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.jobs import ROOT, finish, free_port, logged, result_of, started, tiny

pytestmark = pytest.mark.slow


def environment(**more):
    path = f"{Path('bin').absolute()}:{Path(sys.executable).parent}:{os.environ['PATH']}"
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


def test_near_its_time_limit_a_slurm_job_saves_and_requeues(shards):
    Path("bin").mkdir()
    for name, body in {
        "srun": 'echo $$ > step.pid; SLURM_NODEID=0 exec "$@"',
        "scancel": "kill -TERM $(cat step.pid)",
        "scontrol": 'if [ "$1" = show ]; then echo 127.0.0.1; else ls run/checkpoints >$1-$2; fi',
    }.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    env = environment(SLURM_JOB_ID="7", SLURM_NNODES="1", SLURM_JOB_NODELIST="here")
    command = ["bash", ROOT / "launch/slurm.sbatch", *tiny(shards, "train.steps=100000")]
    with started(command, env=env) as job:
        job.until(logged)
        job.process.send_signal(signal.SIGUSR1)
        assert job.wait() != 0
    assert Path("requeue-7").read_text() == f"step-{len(logged()):08d}\n"
