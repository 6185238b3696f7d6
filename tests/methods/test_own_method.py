"""A user's method, in a file outside the package."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from msda_dist import api
from msda_dist.cli import main
from msda_dist.config import plugins
from msda_dist.config.resolving import config_from_words
from msda_dist.conformance import checks, suite, updates
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.runs.reader import RunReader
from tests.jobs import ROOT, finish, learner_for, logged, result_of, same_weights, tiny, train

EXAMPLE = ROOT / "examples/balanced_cmsda.py"
OWN_HEAD = """
import torch.nn.functional as F
from msda_dist.extending import Method, Needs, Outcome

class Sharp(Method):
    name = "sharp"
    needs = Needs(source=("weak",))

    def loss(self, batch):
        logits = self.classify(self.backbone(*batch.source.views["weak"]))
        return Outcome({"classification": F.cross_entropy(logits, batch.source.labels)}, {})

    def classify(self, features):
        return 3 * self.classifier(features)
"""
WRAPPER = """
class Scaled(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.scale = inner, nn.Parameter(torch.tensor(0.5))

    def forward(self, images, keys=None):
        return self.scale * self.inner(images, keys)
"""

TestTheExampleAtLength = pytest.mark.slow(suite(str(EXAMPLE), part="costly"))


class TestTheExample(suite(str(EXAMPLE), part="quick")):
    @pytest.fixture(autouse=True)
    def _start_its_job_warm(self, monkeypatch):
        monkeypatch.setattr(updates, "_run_job", finish)


def test_the_example_adds_its_term_to_cmsdas(shards):
    ours, plain = (
        learner_for(tiny(shards, "engine.precision=fp64", f"method.name={name}"))
        for name in (EXAMPLE, "cmsda")
    )
    batch, method = ours.batch(0, ours.loader.load(0)), ours.method
    rows = method.classify(method.backbone(*batch.target.views["strong"])).softmax(1)
    divergence = sum(p * torch.log(p / (1 / 3)) for p in sum(rows) / len(rows))
    expected = plain.method.loss(batch).losses | {"balance": 0.2 * divergence}
    torch.testing.assert_close(method.loss(batch).losses, expected)


@pytest.mark.parametrize(
    "name", ["mine.py", "./mine.py:BalancedCmsda", "mine:BalancedCmsda", "mine.BalancedCmsda"]
)
def test_it_is_found_from_the_working_folder_and_gets_its_parents_settings(name):
    shutil.copy(EXAMPLE, "mine.py")
    config = config_from_words(["demo", f"method.name={name}", "method.balance_weight=1"])
    assert config.method.name.startswith(str(Path("mine.py").resolve()))
    assert (config.method_class.name, config.method.threshold) == ("balanced_cmsda", 0.9)


def test_it_is_found_by_import_path_and_by_entry_point(monkeypatch, capsys):
    (info := Path("site/lab-1.0.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[msda_dist.methods]\nours = lab:BalancedCmsda\n")
    (package := Path("site/lab")).mkdir()
    (package / "__init__.py").write_text("from lab.inner import BalancedCmsda\n")
    shutil.copy(EXAMPLE, package / "inner.py")
    monkeypatch.syspath_prepend(Path("site").resolve())
    monkeypatch.setattr(plugins, "installed", plugins.installed.__wrapped__)
    for name in ("ours", "lab.inner:BalancedCmsda"):
        config = config_from_words([f"method.name={name}"])
        assert (config.method.name, config.method_class.source) == (name, EXAMPLE.read_bytes())
    assert main(["methods", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[-1]["name"] == "ours"


@pytest.mark.parametrize(
    ("old", "new", "word", "expected"),
    [
        ("", "", "method.balance_wieght=1", "Did you mean 'method.balance_weight'?"),
        ("", "", "method.balance_weight=-1", "greater than or equal to 0"),
        ("", "", "method.name=mien.py", "there is no file"),
        ("", "", "method.name=mine.py:Balanced", "Did you mean 'BalancedCmsda'?"),
        ("", "", "method.name=no_such.module:Thing", "cannot import no_such.module"),
        ('name = "balanced_cmsda"', "", "", "needs a name of its own"),
        ('"balanced_cmsda"', '"cmsda"', "", "as one of ours does"),
        ("import torch\n", "import troch\n", "", "mine.py, line 6: ModuleNotFoundError"),
        ("class BalancedCmsda(Cmsda):", "class BalancedCmsda(Cmsda)", "", "SyntaxError"),
        ("(Cmsda):", ":", "", "defines 0 methods"),
    ],
)
def test_a_slip_gets_a_message(shards, capsys, old, new, word, expected):
    Path("mine.py").write_text(EXAMPLE.read_text().replace(old, new))
    assert main(["train", *tiny(shards, "method.name=mine.py", *word.split())]) == 2
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize("folder", ["run.dir=run", "run.dir=null"])
def test_a_run_keeps_its_source_and_refuses_an_edited_one(shards, capsys, folder):
    shutil.copy(EXAMPLE, "mine.py")
    words = tiny(shards, "method.name=mine.py", folder)
    assert train(words)["method"] == "balanced_cmsda"
    (kept,) = Path().glob("run*/**/method.py")
    assert kept.read_bytes() == EXAMPLE.read_bytes()
    assert "loss/balance" in logged(kept.parent)[-1]

    Path("mine.py").write_text(EXAMPLE.read_text().replace("1e-8", "1e-7"))
    assert main(["train", *words]) == 2
    assert "the method's source: was" in capsys.readouterr().err
    assert main(["train", *words, f"method.name={kept}"]) == 0
    assert "already finished" in capsys.readouterr().out


def test_its_config_runs_again_and_its_model_needs_no_code(shards, monkeypatch):
    shutil.copy(EXAMPLE, "mine.py")
    train(tiny(shards, "method.name=mine.py"))
    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        train(["../run/config.yaml", "run.dir=../again"])
    assert same_weights("run", "again")
    for file in ("mine.py", "run/method.py"):
        Path(file).write_text("raise SystemExit")
    assert api.evaluate("run")["accuracy"] == result_of()["target"]["accuracy"]
    assert main(["report", "run"]) == 0


def test_a_model_with_its_own_head_runs_only_code_that_the_user_trusts(shards, monkeypatch):
    Path("mine.py").write_text(OWN_HEAD)
    train(tiny(shards, "method.name=mine.py"))
    Path("mine.py").unlink()
    api.export("run", "export")
    scored = {"root": shards, "domain": "red"}
    assert api.evaluate("export", **scored)["accuracy"] == result_of()["target"]["accuracy"]

    Path("export/method.py").write_text(OWN_HEAD + "open('ran', 'w').close()\n")
    with pytest.raises(api.InputError, match="MSDA_TRUST_METHOD=1"):
        api.load_model("export")
    assert not Path("ran").exists()
    monkeypatch.setenv("MSDA_TRUST_METHOD", "1")
    assert api.load_model("export").classes and Path("ran").exists()


def with_constructor(line):
    """`OWN_HEAD`'s method with the usual `classify`, and this line in its constructor."""
    start = "import torch\nfrom torch import nn\n" + OWN_HEAD.partition("    def classify")[0]
    constructor = "    def __init__(self, options, task):\n        super().__init__(options, task)"
    Path("mine.py").write_text(f"{start}{constructor}\n        {line}\n")


@pytest.mark.parametrize(
    ("line", "needs_code"),
    [
        ("self.backbone.net = nn.Sequential(self.backbone.net, nn.LayerNorm(128))", True),
        ("self.backbone.register_forward_hook(lambda _, given, out: 2 * out)", True),
        ("self.classifier = nn.Sequential(nn.Tanh(), self.classifier)", True),
        ("self.classifier = nn.Linear(128, task.classes)", False),
        ("assert self.options is options", False),
    ],
)
def test_a_model_needs_its_code_exactly_when_that_changed_it(shards, line, needs_code):
    with_constructor(line)
    train(tiny(shards, "method.name=mine.py"))
    assert_predicts_as_its_run_did(shards)
    assert api.load_model("run").description.needs_method == needs_code


@pytest.mark.parametrize("more", [[], ["model.frozen=true"]])
def test_a_method_may_wrap_its_backbone_in_a_module_of_its_own(shards, more):
    with_constructor("self.backbone = Scaled(self.backbone)")
    with Path("mine.py").open("a") as file:
        file.write(WRAPPER)
    train(tiny(shards, "method.name=mine.py", *more))
    assert_predicts_as_its_run_did(shards)


def assert_predicts_as_its_run_did(shards):
    store, (last,) = open_store(str(shards)), RunReader(Path("run")).snapshots(1)
    files, _ = ShardReader(store, (16, 16), "squash").stored(
        list(whole_domain(store.manifest, "red"))
    )
    found = api.load_model("run").probabilities(Image.open(io.BytesIO(each)) for each in files)
    np.testing.assert_allclose(found, last.target("probabilities"), atol=1e-5)


def test_a_method_may_name_a_parameter_group_of_its_own(shards):
    with_constructor("self.group_of = lambda child: 'top' if child == 'classifier' else child")
    words = tiny(shards, "method.name=mine.py")
    for more, scale in ([], 1), (["optim.rates.top=3"], 3):
        groups = learner_for([*words, *more]).strategy.optimiser.param_groups
        assert {each["name"]: each["scale"] for each in groups} == {"backbone": 1, "top": scale}
    with pytest.raises(api.InputError, match="Did you mean 'top'"):
        learner_for([*words, "optim.rates.tpo=3"])
    with pytest.raises(api.InputError, match="greater than or equal to 0"):
        learner_for([*words, "optim.rates.top=-1"])


@pytest.mark.slow
class TestTheExampleWithState(suite(str(ROOT / "examples/mean_teacher.py"))):
    def test_zero_does_not_refuse_it(self, on_ranks, name):
        for stage in 2, 3:
            zero = {"engine.strategy": "deepspeed", "engine.zero_stage": stage}
            assert "state" in on_ranks(name, checks._FP32 | zero)
