"""A study's folder loses nothing to its bucket, and another person's is only data."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from msda_dist.cli import main
from msda_dist.errors import InputError
from msda_dist.job.run_storage import named_folder
from msda_dist.runs.child_python import python_module
from msda_dist.storage import ownership
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings
from msda_dist.studies import bucket as bucket_module
from msda_dist.studies import tuning
from tests.pictures import contents
from tests.specs import invented, write_spec

SAVED = "checkpoints/step-{:08d}/checkpoint.json"


@pytest.fixture
def spec(shards):
    """A study in `study`, whose one trial has finished."""
    invented(path := write_spec(shards), lambda *_: (0.5, 0.5))
    return path


@pytest.fixture
def overtaken(spec, tmp_path):
    """A bucket that another machine was the last to work on, and this machine's folder for it."""
    remote = Remote(url := f"memory://bucket/{tmp_path.name}", StorageSettings())
    local = Path(shutil.copytree("study", named_folder(url)))
    for name in "study.json", "defaults.json":
        remote.upload(name, local / name)
    remote.write("owner.json", b"another job")
    return url, remote, local


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_an_overtaken_study_keeps_what_the_bucket_lacks_and_sends_it(overtaken):
    url, remote, local = overtaken
    ours = ["trials/unsent/result.json", "trials/unsent/model.safetensors", "notes/mine.txt"]
    ours += ["trials/finished/result.json", "trials/finished/metrics.jsonl", "table.tex"]
    ours += [f"trials/ahead/{SAVED.format(8)}", "trials/ahead/metrics.jsonl"]
    behind = [f"trials/behind/{SAVED.format(2)}", "trials/behind/metrics.jsonl"]
    put(local, dict.fromkeys([*ours, *behind], "here"))
    ownership.write(local / "table.md", b"here")
    theirs = ["trials/new/result.json", "trials/behind/metrics.jsonl", "table.md"]
    theirs += [f"trials/behind/{SAVED.format(4)}"]
    older = [f"trials/{name}/{SAVED.format(4)}" for name in ("ahead", "finished")]
    older += ["trials/ahead/metrics.jsonl", "trials/finished/metrics.jsonl", "table.tex"]
    for name in *theirs, *older, "trials/new/model.safetensors":
        remote.write(name, b"there")

    _, bucket = tuning.working_folder(url)
    assert {(local / name).read_text() for name in ours} == {"here"}
    assert {(local / name).read_text() for name in theirs} == {"there"}
    with bucket.following(print, pytest.fail):
        pass
    assert {remote.read(name) for name in ours if name != "table.tex"} == {b"here"}
    assert {remote.read(name) for name in [*theirs, "trials/new/model.safetensors"]} == {b"there"}


def test_a_fetch_that_is_cut_off_is_done_again(overtaken, monkeypatch):
    url, remote, local = overtaken
    for name in "result.json", "metrics.jsonl":
        remote.write(f"trials/new/{name}", b"there")

    def cut_off(remote, names, folder):
        put(folder, dict.fromkeys(names, "th"))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(bucket_module, "download_all", cut_off)
        tuning.working_folder(url)
    tuning.working_folder(url)
    assert (local / "trials/new/metrics.jsonl").read_text() == "there"


def test_a_bucket_with_another_study_is_refused_and_nothing_changes(overtaken):
    url, remote, local = overtaken
    study = json.loads(remote.read("study.json")) | {"id": "another"}
    remote.write("study.json", json.dumps(study).encode())
    before = contents(local)
    with pytest.raises(InputError, match="holds another study"):
        tuning.working_folder(url)
    assert contents(local).items() >= before.items()


@pytest.mark.parametrize(
    "link", ["trials/*", "trials/*/log.txt", "trials/*/checkpoints", "figures", ".msda", ".lock"]
)
def test_no_link_leads_a_study_out_of_its_folder(spec, capsys, monkeypatch, link):
    monkeypatch.delattr(tuning, "_sweep")
    (trial,) = Path("study/trials").iterdir()
    path = Path("study", link.replace("*", trial.name))
    shutil.rmtree(path, ignore_errors=True)
    Path("outside").mkdir()
    path.symlink_to(Path("outside", "" if "." not in link[1:] else "file").resolve())
    assert main(["tune", spec, "--out", "study"]) == 2
    assert "leads through a link" in capsys.readouterr().err
    assert not list(Path("outside").iterdir())


def test_a_report_draws_nothing_through_a_link(shards):
    invented(write_spec(shards, grid={"optim.lr": [0.1, 0.2]}), lambda *_: (0.5, 0.5))
    Path("outside").mkdir()
    Path("study/figures").symlink_to("../outside")
    assert main(["report", "study"]) == 2
    assert not list(Path("outside").iterdir())


@pytest.mark.parametrize("command", ["report", "upload"])
@pytest.mark.parametrize("name", ["../../outside", "/tmp", ".."])
def test_a_listed_trial_cannot_lie_outside(spec, capsys, command, name):
    study = json.loads(Path("study/study.json").read_text())
    study["rows"][0]["candidates"][0]["trials"][0]["name"] = name
    Path("study/study.json").write_text(json.dumps(study))
    assert main([command, "study"]) == 2
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("part", "group", "planted"),
    [
        ("values", "config", {"method.name": "study/theirs.py"}),
        ("values", "study", {"methods": ["study/theirs.py"]}),
        ("values", "study", {"address": "127.0.0.1:9"}),
        ("values", "config", {"tracking.uri": "sqlite:///outside.db"}),
        ("recipes", "demo", {"method": {"name": "study/theirs.py"}}),
        ("recipes", "demo", {"per_method": {"cmsda": {"tracking": {"uri": "sqlite:///x.db"}}}}),
        ("recipes", "demo", {"engine": {"deepspeed_config": "study/theirs.json"}}),
    ],
)
def test_stored_defaults_name_no_code_file_or_server(shards, spec, capsys, part, group, planted):
    Path("study/theirs.py").write_text("open('ran', 'w')")
    stored = json.loads(Path("study/defaults.json").read_text())
    stored["defaults"][part].setdefault(group, {}).update(planted)
    Path("study/defaults.json").write_text(json.dumps(stored))
    spec = write_spec(shards, recipe="demo", methods=None)
    assert main(["tune", spec, "--out", "study", "--dry-run"]) == 2
    assert "Restore it" in capsys.readouterr().err and not Path("ran").exists()


def test_our_child_processes_import_nothing_from_the_working_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", os.curdir)])
    Path("json.py").write_text("open('ran', 'w')")
    command, environment = python_module("msda_dist.runs.metrics")
    subprocess.run(command, env=environment, check=True)
    assert not Path("ran").exists()
