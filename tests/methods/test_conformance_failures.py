"""A method that breaks a rule is told which, and where that first shows."""

import re
from pathlib import Path

import pytest
import torch

from msda_dist.conformance import checks, updates
from msda_dist.conformance.comparing import Record, assert_same
from tests.jobs import ROOT, finish

EXAMPLE = (ROOT / "examples/balanced_cmsda.py").read_text()
WEIGHT = "self.options.balance_weight"
CHECKS = checks._Checks()


@pytest.fixture
def brief(tmp_path_factory):
    sets = checks._shared_sets(tmp_path_factory.getbasetemp())
    return lambda name, shards="few", more={}: (
        checks._BRIEF | {"method.name": name, "data.root": str(sets / shards)} | more
    )


def edited(old, new, ending=""):
    assert old in EXAMPLE
    (path := Path("mine.py").absolute()).write_text(EXAMPLE.replace(old, new) + ending)
    return str(path)


def test_a_mean_over_one_ranks_rows_fails_as_the_guide_shows(brief, monkeypatch):
    monkeypatch.setattr(updates, "_run_job", finish)
    name = edited(
        "global_mean(self.classify(h_t).softmax(1))", "self.classify(h_t).softmax(1).mean(0)"
    )

    def on_ranks(name, more):
        return updates.on_two_ranks({"run": brief(name, "few", more)}, Path.cwd())["run"]

    with pytest.raises(AssertionError, match="differs is loss/balance at step 1: ") as failure:
        CHECKS.test_two_ranks_make_one_processs_updates(brief, on_ranks, name)
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/writing-a-method.md").read_text(), re.S)
    in_guide, said = (re.findall("[A-Za-z]+", text) for text in (shown[1], str(failure.value)))
    assert said[: len(in_guide)] == in_guide


def test_state_outside_a_buffer_shows_just_after_the_first_resume(brief, tmp_path):
    counting = "\n    steps = 1\n\n    def after_step(self, batch):\n        self.steps += 1\n"
    name = edited(WEIGHT, "self.steps / 10", counting)
    usual = checks._train(brief(name), tmp_path / "usual")
    with pytest.raises(
        AssertionError, match=r"(?s)A resume is exact.* is loss/balance at step 6: "
    ):
        CHECKS.test_a_resume_is_exact(brief, lambda _: usual, name, tmp_path)


@pytest.mark.parametrize(
    ("new", "ending"),
    [
        ("shares.max().item()", ""),
        (WEIGHT, "\n    def after_step(self, batch):\n        float(batch.progress)\n"),
    ],
)
def test_an_error_in_the_method_names_the_rule_too(brief, new, ending):
    check = CHECKS.test_it_neither_reads_a_value_nor_makes_a_tensor_on_the_host
    with pytest.raises(AssertionError, match=r"(?s)rule: A step never waits.*RuntimeError"):
        check(brief, edited(WEIGHT, new, ending))


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"b": torch.tensor([[1.0, 2], [7, 4]])}, r"is b\[1, 0\]: 3 here, and 7 there"),
        ({"b": torch.tensor([[1.0, torch.nan], [7, 4]])}, r"b\[0, 1\]: 2 here, and nan there"),
        ({"b": torch.zeros(3)}, r"b: torch.float32 \[2, 2\] here, and torch.float32 \[3\] there"),
        ({"c": torch.zeros(3)}, "c: it is missing here"),
        ({"a": torch.tensor(False)}, "of 1 in 2, is a: 1 here, and 0 there"),
    ],
)
def test_a_difference_is_described(other, expected):
    state = {"a": torch.tensor(True), "b": torch.tensor([[1.0, 2], [3, 4]])}
    assert_same(Record("here", state), Record("there", dict(state)))
    with pytest.raises(AssertionError, match=expected):
        assert_same(Record("here", state), Record("there", state | other))
