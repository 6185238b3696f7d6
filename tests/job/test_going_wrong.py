"""What ends a run that goes wrong, and what it leaves behind."""

import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.errors import Failure, InputError, Paused
from msda_dist.job import training
from msda_dist.runs.checkpoints import stored
from msda_dist.runs.health import find_fault
from msda_dist.runs.reader import RunReader
from tests.jobs import logged, result_of, same_weights, tiny, train

FAULTY = Path(__file__).with_name("faulty.py")


@pytest.fixture
def words(shards):
    small = "data.image_size=8", "run.statistics=false", "run.log_every=100", "train.steps=12"
    return tiny(shards, f"method.name={FAULTY}", *small)


def failure():
    return json.loads(Path("run/failure.json").read_text())


def saved(run="run"):
    return sorted(stored(Path(run, "checkpoints")))


def test_a_loss_of_1e12_at_one_unlogged_step_ends_the_run(words, capsys):
    words += ["method.spike=1e12", "method.at=5", "run.checkpoint_every=3"]
    assert main(["train", *words, "run.stop_on=divergence"]) == 1
    reason = (
        "run.stop_on=divergence ended the run at step 5. The loss has diverged to 1e+12, in: x."
    )
    assert failure().items() >= {"kind": "diverged", "step": 5, "reason": reason}.items()
    assert find_fault(RunReader(Path("run"))) == ("diverged", reason)
    assert reason in capsys.readouterr().err and reason in Path("run/log.txt").read_text()
    assert saved() == [3] and not Path("run/result.json").exists()

    assert main(["report", "run"]) == 0
    assert reason in Path("run/report.html").read_text()

    capsys.readouterr()
    assert main(["train", *words]) == 0, "without the guard it goes on"
    assert not Path("run/failure.json").exists()
    assert "At step 5: The loss has diverged to 1e+12" in result_of()["warnings"][0]
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert all(warning in last_line for warning in result_of()["warnings"])


def test_a_run_that_ends_at_1e12_in_any_term_has_diverged(words):
    train([*words, "method.spike=1e12", "method.at=12"])
    assert find_fault(RunReader(Path("run"))).kind == "diverged"


def test_the_last_good_checkpoint_outlasts_bad_ones_and_the_command_goes_on_from_it(words):
    words += ["method.spike=1e12", "method.at=4", "method.nan_at=10", "run.checkpoint_every=1"]
    with pytest.raises(Failure, match="not finite at step 10") as raised:
        train(words)
    assert saved() == [3, 8, 9] and failure()["advice"] in str(raised.value)
    (command,) = re.findall(r"msda (train train\.from=.*)", failure()["advice"])
    assert main([*shlex.split(command), "method.nan_at=0"]) == 0
    (branch,) = Path().glob("run-branch-*")
    assert result_of(branch)["parent"]["step"] == 3
    assert json.loads((branch / "run.json").read_text())["config"]["optim.lr"] == 0.005


def test_a_lasting_high_loss_ends_the_run_at_the_same_step_after_a_resume(words):
    words += ["method.high_from=4", "train.steps=40", "run.stop_on=divergence", "run.log_every=5"]
    with pytest.raises(Paused):
        training.run(config_from_words(words), 10)
    with pytest.raises(Failure, match=r"at step 23\. .* since step 4") as raised:
        train(words)
    assert logged()[-1]["step"] == 25 and "No checkpoint is from before" in str(raised.value)


def test_a_collapse_ends_the_run_at_its_second_sighting(words):
    words += ["method.dead_from=10", "train.steps=100", "run.checkpoint_every=15"]
    with pytest.raises(Failure, match=r"collapse ended the run at step 40\. .* collapsed"):
        train([*words, "run.stop_on=collapse"])
    assert (failure()["kind"], failure()["stop_on"]) == ("collapsed", "collapse")


def test_a_crash_keeps_its_traceback_and_a_pause_is_no_failure(words):
    with pytest.raises(Paused):
        training.run(config_from_words([*words, "method.crash_at=3"]), 1)
    assert not Path("run/failure.json").exists()
    ends = []
    with pytest.raises(ValueError, match="on purpose"):
        training.run(config_from_words([*words, "method.crash_at=3"]), on_end=ends.append)
    assert (failure()["kind"], failure()["reason"]) == ("failed", "ValueError: on purpose")
    assert "faulty.py" in failure()["traceback"] and ends == [Path("run").resolve()]


def test_a_failure_reaches_the_bucket_and_leaves_it_at_the_next_start(words, tmp_path):
    from msda_dist.runs.stored_run import StoredRun

    place = f"memory://bucket/{tmp_path.name}"
    words += ["method.spike=1e12", "method.at=5", f"run.dir={place}"]
    with pytest.raises(Failure):
        train([*words, "run.stop_on=divergence"])
    assert StoredRun.open(place).failure["step"] == 5
    train(words)
    assert not StoredRun.open(place).failure


def test_guards_and_keep_best_change_no_weight_and_keep_the_best(shards):
    words = tiny(shards, "method.name=dann", "data.image_size=8", "train.steps=24")
    words += ["run.checkpoint_every=4", "run.snapshots=0", "run.statistics=false"]
    train([*words, "run.dir=plain", "run.keep_checkpoints=9"])
    guards = "run.stop_on=divergence,collapse", "run.keep_best=source_validation"
    words += [*guards, "run.keep_checkpoints=1"]
    with pytest.raises(Paused):
        training.run(config_from_words(words), 22)
    best = train(words)["best_checkpoint"]
    assert same_weights("run", "plain")
    key = "score/source_validation"
    scores = {line["step"]: line[key] for line in logged() if key in line}
    assert list(scores) == [4, 8, 12, 16, 20, 24] and len(set(scores.values())) > 1
    step = max(scores, key=scores.get)
    assert best == {"step": step, "score": "source_validation", "value": scores[step]}
    assert step < 24 and saved() == [step, 24]
    file = f"checkpoints/step-{step:08d}/state.safetensors"
    torch.testing.assert_close(load_file(f"run/{file}"), load_file(f"plain/{file}"), rtol=0, atol=0)
    assert train(["train.from=run@best", f"train.steps={step}"])["parent"]["step"] == step


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("run.keep_best=accuracy", "The choices are"),
        ("run.keep_best=source_validation", "needs held-out source images"),
        ("run.stop_on=divergance", "Did you mean 'divergence'"),
    ],
)
def test_a_guard_that_cannot_work_is_refused(words, word, expected):
    with pytest.raises(InputError, match=expected):
        train([*words, "data.validation=0", word])


def test_a_log_that_is_not_ours_is_left_alone(words):
    Path("run").mkdir()
    Path("run/log.txt").write_text("mine")
    train([*words, "run.shares_folder=true"])
    assert Path("run/log.txt").read_text() == "mine"
