"""`msda launch`, with real ranks."""

import json
import re
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.jobs import (
    ROOT,
    finish,
    free_port,
    logged,
    result_of,
    same_weights,
    started,
    tiny,
    torchrun,
)
from tests.servers import file_server


def launch(*words, ranks=2, port=None):
    meeting = "--master-addr=127.0.0.1", f"--master-port={port or free_port()}"
    options = f"--nproc-per-node={ranks}", *meeting, "--termination-log=last-words"
    return [sys.executable, "-m", "msda_dist", "launch", *options, *words]


def ending(job):
    """The exit status, and the one message, which the termination log has too."""
    status = job.wait()
    (message,) = (line for line in job.output.splitlines() if line.startswith("msda: "))
    last_words = Path("last-words").read_text()
    assert job.output.endswith(f"msda: {last_words}\n")
    assert "Traceback" not in job.output and "frame #" not in job.output
    return status, message


def test_it_trains_as_torchrun_does_with_options_among_the_keys(shards):
    finish(launch(*tiny(shards), "--gpus", "0", "run.dir=ours"))
    finish(torchrun(2, tiny(shards)))
    assert result_of("ours")["engine"]["ranks"] == 2
    assert same_weights("ours", "run")


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        (["optim.lrr=1", "--nnodes=2"], 2, "Did you mean 'optim.lr'?"),
        (["data.target=rde", "--max-restarts=1000"], 2, "Did you mean 'red'?"),
        (["optim.lr=1e30"], 1, "All ranks failed: The loss was not finite"),
        (["--nnodes=0"], 2, "Check the options"),
        (["--gpus=999"], 1, "--gpus is 999"),
        (["--nnodes=2", "--rdzv-conf=timeout=1"], 3, "did not all meet"),
    ],
)
def test_a_failure_keeps_its_status_and_is_said_once(shards, words, status, expected):
    with started(launch(*tiny(shards), *words)) as job:
        found, message = ending(job)
    assert found == status and expected in message


@pytest.mark.parametrize(("option", "status"), [([], 3), (["--outage-status=75"], 75)])
def test_a_store_that_is_down_is_no_fault_in_the_input(shards, option, status):
    with file_server(shards, lambda name: "refuse") as server:
        words = tiny(f"http://{server.address}", "storage.attempts=1")
        with started(launch(*words, *option)) as job:
            assert ending(job)[0] == status


def test_a_signal_saves_and_a_killed_rank_is_named(shards):
    words = *tiny(shards, "train.steps=100000"), "--outage-status=75"
    with started(launch(*words)) as job:
        job.until(logged)
        job.process.send_signal(signal.SIGTERM)
        assert ending(job)[0] == 3
    saved = len(logged())
    assert Path(f"run/checkpoints/step-{saved:08d}").exists()
    with started(launch(*words)) as job:
        job.until(lambda: len(logged()) > saved)
        job.rank(1).kill()
        status, message = ending(job)
    assert status == 137 and "Rank 1 was killed" in message
    assert recorded()["ranks"] == [1] and recorded()["reason"] in message


def recorded():
    return json.loads(Path("run/failure.json").read_text())


def test_it_says_which_rank_failed_and_why_it_restarts(shards):
    words = tiny(shards, f"method.name={ROOT}/tests/job/faulty.py", "method.crash_at=3")
    with started(launch(*words, "--max-restarts=1")) as job:
        assert job.wait() == 1
    why = "Rank 1 failed: ValueError: on purpose"
    said = [line for line in job.output.splitlines() if line.startswith("msda")]
    assert said == [f"msda launch: restart 1 of 1. {why}", f"msda: {why}"]
    assert (recorded()["reason"], recorded()["ranks"]) == ("ValueError: on purpose", [1])


def test_one_ranks_loss_stops_all_at_one_step_and_nothing_restarts(shards):
    words = tiny(shards, f"method.name={ROOT}/tests/job/faulty.py", "run.stop_on=divergence")
    with started(launch(*words, "method.spike=1e12", "method.at=3", "--max-restarts=5")) as job:
        status, message = ending(job)
    assert status == 1 and "run.stop_on=divergence ended the run at step 3" in message
    assert "restart" not in job.output.replace(str(Path.cwd()), "") and len(logged()) == 3
    assert recorded()["kind"] == "diverged"


@pytest.mark.slow
def test_a_restart_after_a_kill_is_explained_and_leaves_no_failure(shards):
    words = tiny(shards, "train.steps=60", "run.checkpoint_every=5")
    with started(launch(*words, "--max-restarts=2")) as job:
        job.until(lambda: len(logged()) > 5)
        job.rank(0).kill()
        assert job.wait() == 0
    assert "msda launch: restart 1 of 2. Rank 0 was killed" in job.output
    assert not Path("run/failure.json").exists()


def test_a_signal_ends_the_wait_for_other_nodes(shards):
    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with started(launch(*tiny(shards), "--nnodes=2", port=(port := free_port()))) as job:
        job.until(is_listening)
        job.process.send_signal(signal.SIGTERM)
        job.wait(10)
        assert ending(job)[0] == 3


def test_a_signal_for_a_peers_failure_does_not_hide_that_the_input_is_invalid(shards):
    """Slurm signals this node at any time from its imports to its exit."""

    def handles_the_signal():
        status = Path(f"/proc/{job.process.pid}/status").read_text()
        return int(re.search(r"SigCgt:\s+(\w+)", status)[1], 16) >> signal.SIGTERM - 1 & 1

    with started(launch(*tiny(shards, "optim.lrr=1")), env={"OMP_NUM_THREADS": "1"}) as job:
        job.until(handles_the_signal)
        while job.process.poll() is None:
            job.process.send_signal(signal.SIGTERM)
            time.sleep(0.02)
        status, message = ending(job)
    assert status == 2 and "Did you mean 'optim.lr'?" in message
