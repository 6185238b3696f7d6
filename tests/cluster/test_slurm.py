"""`launch/slurm.sbatch` on a real Slurm of two nodes."""

import os
from pathlib import Path

import pytest

from tests.cluster import slurm
from tests.cluster.daemons import output, until
from tests.jobs import ROOT, finish, logged, result_of, same_weights, tiny, torchrun

pytestmark = pytest.mark.cluster

STEPS = 300


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with slurm.cluster():
        yield


def submit(words):
    options = "--parsable", "--gpus-per-node=0", "--cpus-per-task=1", "--output=slurm.log"
    script, env = ROOT / "launch/slurm.sbatch", os.environ | {"GPUS": "1"}
    return output("sbatch", *options, script, *words, env=env).strip()


def ended(number):
    until(lambda: slurm.job(number)["JobState"] in ("COMPLETED", "FAILED"), "end of the job", 300)
    return slurm.job(number)


def test_a_job_that_is_requeued_and_then_runs_out_of_time_ends_with_the_unbroken_weights(shards):
    words = tiny(shards, f"train.steps={STEPS}")
    finish(torchrun(2, [*words, "run.dir=unbroken"]))
    number = submit(words)
    until(lambda: len(logged()) > STEPS // 6, "progress")
    output("scontrol", "requeue", number)
    until(lambda: "Continuing from" in Path("slurm.log").read_text(), "second start")
    until(lambda: len(logged()) > STEPS // 2, "more progress")
    output("scancel", "--batch", "--signal=USR1", number)  # As Slurm does near the time limit.

    job, printed = ended(number), Path("slurm.log").read_text()
    assert (job["JobState"], job["Restarts"]) == ("COMPLETED", "2"), printed
    assert printed.count("Continuing from") == 2, "a stop did not save"
    assert "Traceback" not in printed
    assert result_of()["resumed_from_step"] > STEPS // 2
    assert same_weights("run", "unbroken")


def test_a_misspelt_key_ends_the_job_with_status_2(shards):
    job = ended(submit(tiny(shards, "optim.lrr=1")))
    assert (job["JobState"], job["ExitCode"], job["Restarts"]) == ("FAILED", "2:0", "0")
    assert "Did you mean 'optim.lr'?" in Path("slurm.log").read_text()
