"""Studies on real Ray, as a user starts them."""

import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from mlflow import MlflowClient

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.runs.health import fault_in_snapshot
from msda_dist.studies.cluster import ON_LOOPBACK
from msda_dist.studies.ray_tune import scratch_home
from tests.jobs import ROOT, finish, logged, result_of, same_weights, started, train
from tests.pictures import draw_domains
from tests.specs import findings_of, tune_command, write_spec

RATES = {"optim.lr": {"low": 1e-5, "high": 0.1, "log": True}}


@pytest.fixture(autouse=True)
def survivors(monkeypatch):
    """The processes that the test's commands have left. At its end there must be none."""
    mark = uuid.uuid4().hex

    def marked():
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("MSDA_TEST_MARK") == mark]

    def after(seconds, but=()):
        deadline = time.monotonic() + seconds
        while set(marked()) - set(but) and time.monotonic() < deadline:
            time.sleep(0.3)
        return set(marked()) - set(but)

    monkeypatch.setenv("MSDA_TEST_MARK", mark)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    yield after
    left = [(each, each.cmdline()) for each in after(10)]
    for each, _ in left:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    assert not left


def trial_folders(out="study"):
    findings = findings_of(out)
    return [findings.folder.of(trial) for _, _, trial in findings.study.trials()]


def has_checkpoint():
    return any(Path("study/trials").glob("*/checkpoints/step-*/*.json"))


def running_trial(job):
    def has_the_log(process):
        with suppress(psutil.NoSuchProcess):
            return any(file.path.endswith("log.txt") for file in process.open_files())

    return next(filter(has_the_log, psutil.Process(job.process.pid).children(recursive=True)))


def test_a_killed_study_goes_on_past_a_failure_and_then_runs_only_what_is_new(
    shards, survivors, capsys
):
    settings = {"train.steps": 120, "run.checkpoint_every": 20}
    spec = write_spec(shards, settings=settings, grid={"optim.lr": [0.02]})
    with started(tune_command(spec)) as job:
        job.until(has_checkpoint)
        # Ray takes seconds to notice the kill, in which so short a trial could finish.
        (trial := running_trial(job)).suspend()
        job.process.kill()
        job.wait()
    assert not survivors(90, but=[trial, trial.parent()])
    trial.resume()
    assert not survivors(90)
    (first,) = trial_folders()
    assert not (first / "result.json").exists()

    out = finish(tune_command(spec, "grid.optim.lr=0.02,1e30", "tracking.enabled=true"))
    assert re.search(r"optim.lr=1e\+30, to red, seed 0: DIVERGED.* not finite", out)
    assert "1 finished, 1 diverged" in Path("study/report.html").read_text()
    assert result_of(first)["resumed_from_step"] >= 20
    train(["study/best.yaml", "run.dir=alone", "tracking.enabled=false"])
    assert Path("alone/statistics.safetensors").exists()
    assert not (first / "statistics.safetensors").exists()
    assert same_weights("alone", first)

    client = MlflowClient(f"sqlite:///{Path('runs/mlflow.db').resolve()}")
    runs = client.search_runs(
        [client.get_experiment_by_name(findings_of().study.experiment).experiment_id]
    )
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = {run.data.params["optim.lr"]: run for run in runs if run is not parent}
    assert {run.data.tags["mlflow.parentRunId"] for run in children.values()} == {
        parent.info.run_id
    }
    assert [children[rate].info.status for rate in ("0.02", "1e+30")] == ["FINISHED", "FAILED"]
    assert sorted(children["0.02"].data.params)[:3] == ["Method", "Setting/optim.lr", "Target"]
    headline = "target/accuracy", result_of(first)["target"]["accuracy"]
    assert next(iter(children["0.02"].data.metrics.items())) == headline
    assert children["0.02"].data.metrics["score/bnm"] == result_of(first)["scores"]["bnm"]

    log = (first / "log.txt").read_text()
    assert main(["tune", spec, "--out", "study"]) == 0
    assert "0 trials to run, 1 finished before" in capsys.readouterr().out
    assert (first / "log.txt").read_text() == log


@pytest.mark.slow
def test_ctrl_c_saves_the_trials_and_an_added_seed_runs_alone(shards):
    spec = write_spec(shards, settings={"train.steps": 600})
    with started(tune_command(spec)) as job:
        job.until(lambda: any(Path("study/trials").glob("*/metrics.jsonl")))
        job.process.send_signal(signal.SIGINT)
        assert job.wait() == 3 and "Traceback" not in job.output, job.output
    assert has_checkpoint()
    finish(tune_command(spec))
    out = finish(tune_command(spec, "seeds=0,1"))
    assert "1 trials to run, 1 finished before" in out and "seed 0:" not in out
    assert [bool(result_of(each)["resumed_from_step"]) for each in trial_folders()] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["random", "optuna"])
def test_asha_stops_poor_candidates_by_their_mean_score_over_seeds(algorithm):
    # The target looks like the first source, so a model that has learnt does not collapse on it.
    draw_domains(Path("images"), dict.fromkeys(("a", "b", "c", "red"), 36))
    build_shards(Path("images"), shards := Path("shards").resolve())
    search = {"algorithm": algorithm, "trials": 5, "asha": True}
    settings = {"train.steps": 40, "run.snapshots": 2}
    keys = {"settings": settings, "space": RATES, "search": search, "select": "infomax"}
    finish(tune_command(spec := write_spec(shards, seeds=[0, 1], **keys)))
    findings = findings_of()
    (row,) = findings.study.rows
    assert len(row.candidates) == 5 and 0 < sum(each.stopped for each in row.candidates) < 5
    for candidate in row.candidates:
        logs = [logged(findings.folder.of(trial)) for trial in candidate.trials]
        halfway = [line["score/infomax"] for log in logs for line in log if line["step"] == 20]
        taken = (
            findings.folder.of(t) / "snapshots/step-00000020.safetensors" for t in candidate.trials
        )
        expected = -1 if any(map(fault_in_snapshot, taken)) else sum(halfway) / 2
        assert candidate.rungs == pytest.approx([expected])
        assert {log[-1]["step"] for log in logs} == {20 if candidate.stopped else 40}
    leader = max(row.candidates, key=lambda each: each.rungs)
    assert leader.rungs[0] > 0 and not leader.stopped
    best = yaml.safe_load(Path("study/best.yaml").read_text())
    assert best["optim"]["lr"] == findings.winner(row).values["optim.lr"]
    assert "0 trials to run" in finish(tune_command(spec))


@pytest.mark.slow
def test_a_trial_takes_several_ranks_unless_no_node_has_the_cores(shards):
    finish(tune_command(spec := write_spec(shards, resources={"ranks": 2})))
    assert result_of(*trial_folders())["engine"]["ranks"] == 2
    with started(tune_command(spec, "resources.cpus=4096", "seeds=1")) as job:
        assert job.wait(120) == 2 and "8192 CPUs" in job.output, job.output


@contextmanager
def two_nodes():
    """With the precautions of a local start."""
    Path("home").mkdir()
    env = ON_LOOPBACK | scratch_home(Path("home").resolve())
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": uuid.uuid4().hex}
    with started([sys.executable, "-m", "tests.studies.two_nodes"], "nodes.log", env) as nodes:
        # Ray's log may name the address of an earlier cluster, within a line.
        address = re.compile(r"^address=(\S+)\n", re.MULTILINE)
        nodes.until(lambda: address.search(nodes.output))
        yield address.search(nodes.output)[1], env


@pytest.mark.slow
def test_on_two_nodes_results_come_home_and_an_edited_method_runs_again(shards):
    shutil.copy(ROOT / "examples/balanced_cmsda.py", "mine.py")
    spec = write_spec(shards, methods=["source_only", "mine.py"], resources={"gpus": 0.5})
    with two_nodes() as (address, env):
        finish(tune_command(spec, f"address={address}"), env=env)
        _, own = trial_folders()
        assert "msda-trials-" in (own / "log.txt").read_text()
        assert (own / "method.py").read_text() == Path("mine.py").read_text()
        train([str(own / "config.yaml"), "run.dir=alone"])
        assert same_weights("alone", own)

        Path("mine.py").write_text(Path("mine.py").read_text().replace('"balance"', '"spread"'))
        out = finish(tune_command(spec, f"address={address}"), env=env)
    assert "1 trials to run, 1 finished before" in out
    assert "loss/spread" in logged(trial_folders()[1])[-1]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_start_addresses_nothing_but_loopback(shards):
    """In a network namespace, where an attempt could not leave the machine."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    if subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs a network namespace")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto", "-o", "calls"]
    finish([*isolated, *trace, *tune_command(write_spec(shards), "tracking.enabled=true")])
    found = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', Path("calls").read_text())
    assert found and set(found) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.slow
def test_the_demo_study_needs_no_data_and_adaptation_wins_it():
    finish(tune_command(str(ROOT / "tune/demo.yaml")))
    assert len(trial_folders()) >= 4
    assert yaml.safe_load(Path("study/best.yaml").read_text())["method"]["name"] == "cmsda"
