"""`train.from`, in one process. `test_branching_on_ranks.py` branches on several."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.engine.learner import Learner
from msda_dist.errors import InputError, Paused
from msda_dist.job import training
from msda_dist.runs.stored_run import public, split_step
from tests.jobs import ROOT, logged, result_of, same_weights, tiny, train

EVERY_THIRD = "run.checkpoint_every=3", "run.keep_checkpoints=9"


@pytest.fixture(scope="module")
def parent(shards, tmp_path_factory):
    """A finished run with checkpoints at steps 3 and 6."""
    folder = tmp_path_factory.mktemp("parent")
    train(tiny(shards, *EVERY_THIRD, f"run.dir={folder}"))
    return folder


def state_of(run, step):
    return load_file(Path(run, f"checkpoints/step-{step:08d}/state.safetensors"))


def offered(message):
    (command,) = re.findall(r"msda (train train\.from=.*)", str(message))
    return shlex.split(command)


def pause(words, step):
    with pytest.raises(Paused):
        training.run(config_from_words(words), step)


@pytest.mark.parametrize(
    "settings",
    [
        ["method.name=cmsda"],
        ["method.name=cmss", "optim.name=adamw", "optim.lr=0.001"],
        ["method.name=shot"],
        [f"method.name={ROOT}/examples/mean_teacher.py"],
        ["method.name=dann", "model.frozen=true"],
    ],
    ids=lambda settings: Path(settings[0].partition("=")[2]).stem,
)
def test_the_same_settings_give_the_same_bits(shards, settings):
    train(tiny(shards, *EVERY_THIRD, *settings))
    result = train(["train.from=run@3", "run.dir=branch"])
    theirs, ours = state_of("run", 6), state_of("branch", 6)
    assert theirs.keys() == ours.keys() and all(ours[name].equal(theirs[name]) for name in ours)
    assert same_weights("run", "branch")
    assert [line["loss"] for line in logged("branch")] == [line["loss"] for line in logged()[3:]]
    run_id = json.loads(Path("run/run.json").read_text())["id"]
    assert result["parent"] == {"run": str(Path("run").resolve()), "id": run_id, "step": 3}
    assert result["resumed_from_step"] is None and result_of()["parent"] is None


def test_a_lower_rate_scales_the_next_update_and_keeps_the_momentum(parent, capsys):
    for name, rate in ("same", 0.02), ("lower", 0.005):
        pause([f"train.from={parent}@3", f"optim.lr={rate}", f"run.dir={name}"], 4)
    before, same, lower = state_of(parent, 3), state_of("same", 4), state_of("lower", 4)
    name = "model/classifier.weight"
    torch.testing.assert_close(4 * (lower[name] - before[name]), same[name] - before[name])
    assert all(same[key].equal(lower[key]) for key in same if key.startswith("optimiser/"))
    assert "optim.lr: was 0.02, is now 0.005" in capsys.readouterr().out


def test_a_finished_run_is_extended_and_the_schedule_is_told(parent, capsys):
    train([f"train.from={parent}", "train.steps=12", "run.dir=run"])
    assert [line["step"] for line in logged()] == list(range(7, 13))
    rates = logged(parent)[-1]["lr"], logged()[0]["lr"], logged()[-1]["lr"]
    said = capsys.readouterr().out
    assert "from {:.2g} to {:.2g} at once, and ends at {:.2g}".format(*rates) in said
    assert "50% of the run is done, and no longer 100%" in said


def test_an_extension_at_a_constant_rate_is_the_longer_run(shards):
    words = tiny(shards, "method.name=source_only", "optim.schedule=constant", "optim.warmup=0")
    train([*words, "train.steps=3"])
    train([*words, "train.from=run", "run.dir=extended"])
    train([*words, "run.dir=longer"])
    assert same_weights("extended", "longer")


def test_a_branch_with_no_steps_left_makes_a_whole_model_of_a_checkpoint(parent):
    train([f"train.from={parent}/checkpoints/step-00000003", "train.steps=3", "run.dir=run"])
    saved, weights = state_of(parent, 3), load_file("run/model.safetensors")
    assert all(tensor.equal(saved[f"model/{name}"]) for name, tensor in weights.items())
    assert Path("run/statistics.safetensors").exists() and list(Path("run/snapshots").glob("step*"))


def test_another_method_and_optimiser_take_what_fits_and_say_the_rest(parent, capsys):
    changes = "method.name=dann", "optim.name=adamw", "optim.lr=1e-9"
    pause([f"train.from={parent}@3", *changes, "run.dir=run"], 4)
    before, after = state_of(parent, 3), state_of("run", 4)
    torch.testing.assert_close(after["model/classifier.weight"], before["model/classifier.weight"])
    assert after["optimiser/classifier.weight/step"] == 1
    said = capsys.readouterr().out
    assert re.search(r"start anew.*: discriminator\.\n.*not used: projection\.\n.*optimiser", said)


def test_a_new_teacher_starts_as_the_trained_student(parent):
    method = f"method.name={ROOT}/examples/mean_teacher.py"
    pause([f"train.from={parent}@3", method, "optim.lr=1e-9", "run.dir=run"], 4)
    before, after = state_of(parent, 3), state_of("run", 4)
    name = next(name for name, tensor in before.items() if tensor.dim() == 4)
    torch.testing.assert_close(after[name.replace("model/", "model/teacher.")], before[name])


def test_a_new_method_gets_the_survey_that_it_has_missed(parent, monkeypatch):
    surveys = []
    monkeypatch.setattr(Learner, "survey", lambda self: surveys.append(self.method.name))
    for step in 4, 5:
        pause(
            [
                f"train.from={parent}@3",
                "method.name=shot",
                "method.rounds=1",
                "method.warm_start=0.2",
            ],
            step,
        )
    assert surveys == ["shot"]


def test_a_branch_stays_at_its_step_and_outlives_its_parent(shards):
    words = tiny(shards, "run.keep_checkpoints=1", "model.norm=ghost", "model.ghost_groups=3")
    pause(words, 2)
    branch = ["train.from=run", "model.ghost_groups=3"]
    pause(branch, 3)
    train(words)
    pause(branch, 4)
    (folder,) = Path("runs").iterdir()
    Path("run").rename("moved")
    assert train([str(folder / "config.yaml")])["resumed_from_step"] == 4
    assert same_weights(folder, "moved")
    pause(words, 2)
    with pytest.raises(InputError, match="branched from an earlier run"):
        train(branch)


@pytest.mark.parametrize("change", ["optim.lr=0.01", "train.steps=8", "method.name=dann"])
def test_a_refusal_offers_a_command_that_gives_the_changed_run(shards, parent, change):
    shutil.copytree(parent, "my run")
    words = tiny(shards, *EVERY_THIRD, "run.dir=my run", change)
    with pytest.raises(InputError, match="holds a different run") as refusal:
        train(words)
    assert main(offered(refusal.value)) == 0
    (folder,) = Path().glob("my run-branch-*")
    key, value = change.split("=")
    assert str(json.loads((folder / "run.json").read_text())["config"][key]) == value
    assert result_of(folder)["parent"]["step"] == 6


def test_a_refusal_that_no_branch_can_meet_says_why(shards, parent):
    with pytest.raises(InputError, match=r'train\.from cannot .* data\.target must stay "red"'):
        train(tiny(shards, f"run.dir={parent}", "data.target=blue"))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["train.from={}@4"], "no checkpoint at step 4. It has: 3, 6"),
        (["train.from={}@best"], "needs run.keep_best"),
        (["train.from={}@last"], "is not a run"),
        (["train.from={}", "train.steps=4"], "must be 6 or more"),
        (["train.from={}", "model.backbone=digits_cnn", "data.image_size=32"], "must stay"),
        (["train.from={}", "data.target=blue", "data.sources=red,green"], "must stay"),
    ],
)
def test_a_branch_that_cannot_work_is_refused_before_it_has_a_folder(parent, words, expected):
    with pytest.raises(InputError, match=expected):
        train([*(word.format(parent) for word in words), "run.dir=run"])
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("labels", "change"),
    [
        ("method.name=oracle", "method.name=source_only"),
        ("data.target_shots=1", "data.target_shots=0"),
        ("data.target_shots=1", "train.seed=1"),
    ],
)
def test_target_labels_do_not_pass_into_a_run_that_hides_them(shards, labels, change):
    pause(tiny(shards, labels), 1)
    with pytest.raises(InputError, match=r"cannot start from .* labels"):
        train(["train.from=run", change])


def test_another_seed_warns_of_the_hold_out(parent):
    warnings = train([f"train.from={parent}", "train.seed=1"])["warnings"]
    assert any("images that this run holds out" in warning for warning in warnings)


def test_cached_features_of_another_backbone_are_refused(shards):
    pause(tiny(shards, "model.frozen=true"), 1)
    with pytest.raises(InputError, match="another backbone than the checkpoint's"):
        train(["train.from=run", "train.seed=1"])


def test_a_parent_may_be_in_a_bucket(shards, parent, tmp_path):
    place = f"memory://bucket/{tmp_path.name}"
    train(tiny(shards, *EVERY_THIRD, f"run.dir={place}"))
    shutil.rmtree("runs")
    assert train([f"train.from={place}@3", "run.dir=run"])["parent"]["run"] == place
    assert same_weights("run", parent)


def test_a_step_is_told_from_credentials_and_from_a_name():
    assert public("s3://key:se/cret@bucket/run@30") == "s3://bucket/run@30"
    assert split_step("runs/a@b") == ("runs/a@b", None)
    Path("lr@5").mkdir()
    Path("lr@5/run.json").touch()
    assert (split_step("lr@5"), split_step("lr@5@7")) == (("lr@5", None), ("lr@5", 7))
