"""Another person's folder is data: it runs no code, and nothing outside it is written or sent."""

import json
import os
import pickle
import shutil
from dataclasses import asdict, make_dataclass
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.errors import InputError
from msda_dist.runs.folder import RunFolder
from msda_dist.storage import files, ownership
from msda_dist.storage.copies import file_states
from msda_dist.storage.links import path_inside, refuse_links_out
from msda_dist.storage.stored_json import MAX_DEPTH, parse_json
from tests.jobs import ROOT, tiny, train
from tests.pictures import contents

EXAMPLE = ROOT / "examples/balanced_cmsda.py"


@pytest.fixture(scope="module")
def unfinished(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(tiny(shards, f"run.dir={folder}", "run.checkpoint_every=4"))
    (folder / "result.json").unlink()
    return folder


@pytest.fixture
def mine():
    """A folder of the user's, which must end as it began."""
    (folder := Path("mine").absolute()).mkdir()
    (folder / "thesis.txt").write_text("mine")
    before = contents(folder)
    yield folder
    assert contents(folder) == before and len(list(folder.iterdir())) == 1


def plant(link, target):
    link.parent.mkdir(parents=True, exist_ok=True)
    if link.is_dir():
        shutil.rmtree(link)
    link.unlink(missing_ok=True)
    link.symlink_to(target)


@pytest.mark.parametrize("name", [".a.partial", "a", ".lock", ".msda/.a.sha256.partial"])
@pytest.mark.parametrize("kind", ["link", "dangling", "hard"])
def test_a_link_to_a_file_is_replaced_and_not_followed(mine, name, kind):
    (link := Path("theirs", name)).parent.mkdir(parents=True)
    target = mine / ("absent" if kind == "dangling" else "thesis.txt")
    link.hardlink_to(target) if kind == "hard" else link.symlink_to(target)
    with files.locked(Path("theirs"), "busy"), ownership.overwriting(True):
        ownership.write(Path("theirs/a"), b"new")
    assert Path("theirs/a").read_bytes() == b"new"


def test_appending_changes_no_other_file(mine):
    Path("theirs").mkdir()
    Path("theirs/hard").hardlink_to(mine / "thesis.txt")
    with files.open_to_append(Path("theirs/hard")) as file:
        file.write(b" and more")
    assert Path("theirs/hard").read_text() == "mine and more"
    plant(Path("theirs/soft"), mine / "thesis.txt")
    with pytest.raises(InputError, match="Remove the link"):
        files.open_to_append(Path("theirs/soft"))


def test_records_are_not_written_through_a_link(mine):
    plant(Path("theirs/.msda"), mine)
    with pytest.raises(InputError, match="Remove the link"):
        ownership.write(Path("theirs/a"), b"new")


@pytest.mark.parametrize("name", ["../x.png", "a/../../x", "/x", "a\0", "out/x", "in/out/x"])
def test_a_stored_path_cannot_lead_out(mine, name):
    plant(Path("theirs/out"), mine), plant(Path("theirs/in"), ".")
    with pytest.raises(InputError):
        path_inside(Path("theirs"), name)
    assert path_inside(Path("theirs"), "in/a..b/x") == Path("theirs/in/a..b/x")


def test_links_within_a_folder_and_to_it_are_fine_unless_they_hide_one_that_leads_out(mine):
    plant(Path("theirs/real/loop"), ".."), plant(Path("theirs/alias"), "real")
    plant(Path("latest"), "theirs")
    refuse_links_out(Path("latest"))
    plant(Path("theirs/real/out"), mine)
    with pytest.raises(InputError, match="Remove the link"):
        refuse_links_out(Path("latest"), ["alias"])


def test_a_link_sends_no_other_file_to_a_bucket(mine):
    plant(Path("theirs/config.yaml"), mine / "thesis.txt"), plant(Path("theirs/more"), mine)
    Path("theirs/run.json").touch()
    assert list(file_states(Path("theirs"))) == ["run.json"]


@pytest.mark.parametrize(
    "name",
    [
        *("checkpoints", "checkpoints/.partial", "snapshots", "metrics.jsonl", "trace.json"),
        *(".lock", ".config.yaml.partial", ".result.json.partial", "model.safetensors"),
    ],
)
def test_continuing_a_run_writes_only_in_it(unfinished, shards, mine, name):
    shutil.copytree(unfinished, "run")
    is_folder = name.startswith(("checkpoints", "snapshots"))
    plant(Path("run", name), mine if is_folder else mine / "thesis.txt")
    is_replaced = name.startswith((".", "model"))
    assert main(["train", *tiny(shards)]) == (0 if is_replaced else 2)


def test_continuing_a_copy_made_of_hard_links_leaves_the_original(unfinished, shards):
    shutil.copytree(unfinished, "original")
    shutil.copytree("original", "run", copy_function=os.link)
    shutil.rmtree("run/checkpoints")
    before = contents(Path("original"))
    train(tiny(shards))
    assert contents(Path("original")) == before


def test_a_stored_config_runs_only_a_method_that_its_user_has_run(shards, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("authors").absolute()))
    (method := Path("method.py")).write_text(EXAMPLE.read_text())
    train(tiny(shards, f"method.name={method}", "train.steps=1"))
    method.write_text(EXAMPLE.read_text() + "open('ran', 'w').close()\n")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("others").absolute()))
    with pytest.raises(InputError, match="MSDA_TRUST_METHOD=1"):
        config_from_words(["run/config.yaml"])
    assert not Path("ran").exists()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("authors").absolute()))
    assert config_from_words(["run/config.yaml"]).method_class.source == method.read_bytes()


@pytest.mark.parametrize("depth", [MAX_DEPTH, 600, 100_000])
@pytest.mark.parametrize("name", ["run.json", "model.json"])
def test_a_deeply_nested_file_is_called_damaged(name, depth):
    Path(name).write_text('{"format_version": 1, "a": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(InputError, match="is damaged"):
        RunFolder(Path()).read(name)


def test_a_changed_letter_in_a_fields_name_is_explained(unfinished, shards, capsys):
    shutil.copytree(unfinished, "run")
    record = Path("run/run.json")
    record.write_text(record.read_text().replace('"identity"', '"identitx"'))
    assert main(["train", *tiny(shards)]) == 2
    assert "run.json is damaged: it lacks 'identity'" in capsys.readouterr().err


values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=8,
)


@given(values)
def test_sound_json_reads_as_it_was_written(value):
    assert parse_json(json.dumps(value), "a.json") == parse_json(json.dumps(value)) == value


def test_its_fields_can_be_copied_as_a_dictionary_can():
    fields = parse_json('{"a": {"b": 1}}', "a.json")
    assert asdict(make_dataclass("Holder", ["fields"])(fields)) == {"fields": fields}
    assert yaml.safe_dump(fields) == yaml.dump(fields) == "a:\n  b: 1\n"
    assert pickle.loads(pickle.dumps(fields)) == fields
