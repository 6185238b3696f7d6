"""Real torchrun jobs, really killed."""

import re
import signal
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.jobs import finish, logged, result_of, same_weights, started, tiny, torchrun, train

STEPS = 30


def words(shards, *more):
    """This backbone has BatchNorm, and dropout that draws from torch's own generator."""
    model = "model.backbone=torchvision/mobilenet_v3_small", "model.pretrained=false"
    lengths = f"train.steps={STEPS}", "run.checkpoint_every=4", "data.workers=1"
    norms = "model.norm=ghost", "model.ghost_groups=2"  # `sync` would wait for 34 layers a pass.
    return tiny(shards, *model, *norms, *lengths, "optim.name=adamw", "optim.lr=1e-3", *more)


def reached(step):
    return lambda: len(logged()) >= step


@pytest.fixture(scope="module")
def two_ranks(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_ranks")
    finish(torchrun(2, words(shards, f"run.dir={folder}")), folder / "job.log")
    return folder


def assert_same_run(other):
    assert result_of()["resumed_from_step"]
    assert [(n["step"], n["loss"]) for n in logged()] == [
        (n["step"], n["loss"]) for n in logged(other)
    ]
    assert same_weights("run", other)


def kill_in_a_save(command):
    with started(command) as job:
        job.until(reached(len(logged()) + 7))
        job.until(lambda: Path("run/checkpoints/.partial").exists())
        job.kill()


def test_ddp_survives_kills_between_saves_and_within_one(shards, two_ranks):
    tracked = words(shards, "tracking.enabled=true")
    kill_in_a_save(torchrun(2, words(shards)))
    assert not Path("run/result.json").exists()
    with started(torchrun(2, [*tracked, "run.checkpoint_every=100"])) as job:
        job.until(reached(14))
        job.rank(1).suspend()
        job.until(lambda: Path("runs/mlflow.db").exists())
        client = MlflowClient(f"sqlite:///{Path('runs/mlflow.db').absolute()}")

        def mirrored():
            time.sleep(0.3)
            return client.search_runs([e.experiment_id for e in client.search_experiments()])

        job.until(lambda: any(run.data.metrics.get("step", 0) >= 14 for run in mirrored()))
        job.kill()
    finish(torchrun(2, tracked))
    assert result_of()["resumed_from_step"] < 14
    assert_same_run(two_ranks)
    (run,) = mirrored()
    history = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, "loss"))
    assert history == [(line["step"], line["loss"]) for line in logged()]
    assert run.info.status == "FINISHED"


@pytest.mark.slow
@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_deepspeed_survives_a_kill(shards, stage):
    ours = words(
        shards, "engine.strategy=deepspeed", f"engine.zero_stage={stage}", "train.steps=14"
    )
    finish(torchrun(2, [*ours, "run.dir=unbroken"]))
    kill_in_a_save(torchrun(2, ours))
    finish(torchrun(2, ours))
    assert_same_run("unbroken")


@pytest.mark.slow
def test_torchrun_recovers_by_itself_from_a_killed_worker(shards, two_ranks):
    with started(torchrun(2, words(shards), flags=["--max_restarts=1"])) as job:
        job.until(reached(6))
        job.rank(1).kill()
        assert job.wait() == 0, job.output
    assert_same_run(two_ranks)


def on_any_ranks(shards):
    exact = "engine.precision=fp64", "model.norm=sync", "run.log_every=1", "data.workers=1"
    return tiny(shards, *exact, "train.steps=80", "optim.lr=0.002")


@pytest.fixture(scope="module")
def one_rank(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_rank")
    train([*on_any_ranks(shards), f"run.dir={folder}"])
    return folder


@pytest.mark.parametrize(("whom", "sent"), [("rank", signal.SIGTERM), ("torchrun", signal.SIGINT)])
def test_a_signal_saves_and_the_run_continues_on_one_rank(shards, one_rank, whom, sent):
    ours = on_any_ranks(shards)
    with started(torchrun(2, ours)) as job:
        job.until(reached(3))
        (job.rank(1) if whom == "rank" else job.process).send_signal(sent)
        assert job.wait() != 0
    (step,) = map(int, re.findall(r"Stopped on request, and saved at step (\d+)", job.output))
    assert len(logged()) == step
    assert train(ours)["resumed_from_step"] == step
    losses = [[line["loss"] for line in logged(run)] for run in ("run", one_rank)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-7)


@pytest.mark.slow
def test_a_hung_peer_ends_the_job_within_the_time_out(shards):
    command = torchrun(2, tiny(shards, "train.steps=100000", "engine.timeout=10"))
    with started(command, env={"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "1"}) as job:
        job.until(reached(3))
        job.rank(1).suspend()
        assert job.wait(90) != 0
    assert "has not answered for engine.timeout=10 seconds" in job.output


def test_a_mistake_is_reported_once_by_many_ranks(shards):
    with started(torchrun(3, tiny(shards, "data.source_batch=16"))) as job:
        assert job.wait() != 0
    assert job.output.count("The nearest that works is data.source_batch=15") == 1
    assert re.search(r"exitcode\s*: 2", job.output)
