"""A user's method may import the files beside it, and its comments count for nothing."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from msda_dist import api
from msda_dist.cli import main
from msda_dist.config import plugins
from msda_dist.config.resolving import config_from_words
from msda_dist.errors import Paused
from msda_dist.job import training
from msda_dist.reports.table import rows_of_runs
from msda_dist.runs.method_bundle import bundle, split
from msda_dist.runs.method_source import has_same_code
from tests.jobs import result_of, tiny, train
from tests.specs import planned, trained, write_spec

METHOD = '''"""Sharper logits."""
import torch.nn.functional as F
from msda_dist.extending import Method, Needs, Outcome
from sharpening import sharpened

class Sharp(Method):
    name = "sharp"
    needs = Needs(source=("weak",))

    def loss(self, batch):
        logits = self.classify(self.backbone(*batch.source.views["weak"]))
        return Outcome({"classification": F.cross_entropy(logits, batch.source.labels)}, {})

    def classify(self, features):
        return sharpened(self.classifier(features))
'''
SHARPENING = '''import constants

def sharpened(logits):
    """λ times them; with 'quotes' and a \\\\."""
    return constants.FACTOR * logits
'''


def write_method(folder="lab", factor=3):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "sharpening.py").write_text(SHARPENING, "utf-8")
    Path(folder, "constants.py").write_text(f"FACTOR = {factor}\n")
    Path(folder, "unrelated.py").write_text("raise SystemExit")
    Path(folder, "mine.py").write_text(METHOD)
    return f"{folder}/mine.py"


def sharpened_by(method_class):
    return method_class.classify.__globals__["sharpened"](1)


def test_two_methods_each_get_the_files_beside_them_and_an_edit_is_seen():
    assert [sharpened_by(plugins.find(write_method(str(n), n))) for n in (2, 5)] == [2, 5]
    assert sharpened_by(plugins.find(write_method("2", 7))) == 7
    assert not {"sharpening", "constants"} & sys.modules.keys()


@pytest.mark.parametrize(
    "line",
    [
        "import sharpening as s; sharpened = s.sharpened",
        "from sharpening import *",
        "from .sharpening import sharpened",
        "from . import sharpening; sharpened = sharpening.sharpened",
        "def sharpened(x):\n    import sharpening\n    return sharpening.sharpened(x)",
    ],
)
def test_every_way_to_import_works(line):
    path = Path(write_method())
    path.write_text(METHOD.replace("from sharpening import sharpened", line))
    assert sharpened_by(plugins.find(str(path))) == 3


def test_its_class_may_be_in_the_file_beside_it():
    write_method()
    Path("lab/all.py").write_text("from mine import Sharp\n")
    found = plugins.find("lab/all.py:Sharp")
    assert split(found.source)[1].keys() == {"mine", "sharpening", "constants"}


def test_a_bundle_holds_what_is_imported_and_is_its_own_bundle():
    path = Path(write_method())
    path.write_text(METHOD + "import random\n")
    Path("lab/random.py").write_text("raise SystemExit")
    source = bundle(path)
    assert split(source) == (
        path.read_bytes(),
        {"constants": "FACTOR = 3\n", "sharpening": SHARPENING},
    )
    Path("method.py").write_bytes(source)
    assert bundle(Path("method.py")) == source


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\nFACTOR = 1 / 0", r"constants\.py, line 2: ZeroDivisionError"),
        (b"FACTOR = = 3", r"SyntaxError.*constants\.py, line 1"),
        (b"\n\nFACTOR = 3  # \xe9", r"constants\.py is not UTF-8"),
    ],
)
def test_a_slip_beside_it_gets_a_message(content, expected):
    name = write_method()
    Path("lab/constants.py").write_bytes(content)
    with pytest.raises(api.InputError, match=expected):
        plugins.find(name)


def test_the_files_travel_with_the_run_and_its_model_and_need_trust(shards, monkeypatch):
    train(tiny(shards, f"method.name={write_method()}"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    plugins.method_source.trust(Path("run/method.py").read_bytes())
    assert config_from_words(["run/config.yaml"]).method_class.name == "sharp"
    write_method(factor=4)
    with pytest.raises(api.InputError, match="MSDA_TRUST_METHOD=1"):
        config_from_words(["run/config.yaml"])
    shutil.rmtree("lab")
    assert api.evaluate("run")["accuracy"] == result_of()["target"]["accuracy"]
    assert main(["train", *tiny(shards, "method.name=run/method.py")]) == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "is_same"),
    [
        ("mine", "class Sharp", "# Why.\n\n\nclass Sharp", True),
        ("mine", "Sharper logits.", "Other words.", True),
        ("mine", '("weak",)', "(\n'weak',  # The only one.\n)", True),
        ("mine", "\n", "\r\n", True),
        ("sharpening", "λ times", "A multiple of", True),
        ("constants", "3", "3  # Ours.", True),
        ("constants", "3", "3.0", False),
        ("mine", '"classification"', '"classification # a"', False),
        ("mine", "    def classify", "def classify", False),
        ("mine", "class Sharp", "klass Sharp", False),
    ],
)
def test_only_code_counts(file, old, new, is_same):
    method, edited = Path(write_method()), Path(f"lab/{file}.py")
    before = bundle(method)
    edited.write_bytes(edited.read_bytes().replace(old.encode(), new.encode()))
    assert bundle(method) != before
    assert has_same_code(before, bundle(method)) == is_same


def add_comments(folder="lab"):
    for file in "mine.py", "constants.py":
        Path(folder, file).write_text(f"# More words.\n{Path(folder, file).read_text()}")


def test_a_run_goes_on_after_a_comment_and_is_refused_after_an_edit_beside_it(shards, capsys):
    words = tiny(shards, f"method.name={write_method()}")
    stored = bundle(Path("lab/mine.py"))
    for step in 2, 4:
        with pytest.raises(Paused):
            training.run(config_from_words(words), step)
        add_comments()
    assert train(words)["resumed_from_step"] == 4
    assert Path("run/method.py").read_bytes() == stored
    write_method(factor=4)
    assert main(["train", *words]) == 2
    assert "the method's source: was" in capsys.readouterr().err


def test_a_released_run_that_stored_its_file_alone_still_matches(shards, monkeypatch):
    words = tiny(shards, f"method.name={write_method()}")
    with monkeypatch.context() as as_released, pytest.raises(Paused):
        as_released.syspath_prepend(Path("lab").absolute())
        as_released.setattr(plugins, "bundle", Path.read_bytes)
        training.run(config_from_words(words), 2)
    del sys.modules["sharpening"], sys.modules["constants"]
    stored = json.loads(Path("run/run.json").read_text())["identity"]["the method's source"]
    assert stored == f"a file with SHA-256 {hashlib.sha256(METHOD.encode()).hexdigest()[:16]}"
    assert train(words)["resumed_from_step"] == 2


@pytest.mark.parametrize(
    "keys", [{}, {"space": {"optim.lr": {"low": 0.01, "high": 0.1}}, "search": {"trials": 1}}]
)
def test_a_comment_invalidates_no_trial_and_an_edit_beside_the_method_does(shards, keys):
    spec = write_spec(shards, methods=[write_method()], **keys)
    before = trained(spec).study
    add_comments()
    planner, study = planned(spec)
    assert study == before
    (kept,) = Path("study/trials").glob("*/method.py")
    assert {config.method_class.source for config in planner.configs.values()} == {
        kept.read_bytes()
    }
    write_method(factor=4)
    assert kept.parent.name not in planned(spec)[0].configs


def test_seeds_from_before_and_after_a_comment_share_a_row(shards):
    words = tiny(shards, f"method.name={write_method()}", "train.steps=1")
    for seed, edit in enumerate([add_comments, lambda: write_method(factor=4), lambda: None]):
        train([*words, f"train.seed={seed}", f"run.dir=runs/{seed}"])
        edit()
    assert list(map(len, rows_of_runs([Path("runs")]).values())) == [2, 1]
