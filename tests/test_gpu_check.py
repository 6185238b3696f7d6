"""`make gpu-check`, rehearsed on the CPU."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.gpu_check import agreement, recipes
from benchmarks.gpu_check.__main__ import PARTS
from benchmarks.gpu_check.jobs import Host, started
from benchmarks.gpu_check.report import Failed, Skipped, require, run_part
from msda_dist.config.resolving import config_from_words
from tests.jobs import ROOT, finish


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "part", tmp_path, rehearsing=True)


def outcomes(folder):
    report = json.loads(Path(folder, "report.json").read_text())
    return report["outcome"], [entry["outcome"] for entry in report["checks"].values()]


def test_a_failure_does_not_stop_a_part_and_a_skip_is_no_pass(host):
    def skip(_):
        raise Skipped

    checks = {"a": lambda _: require(False, "no"), "b": lambda _: 1 / 0, "c": lambda _: {}}
    assert run_part(checks, host, 60) == "failed"
    assert outcomes(host.out) == ("failed", ["failed", "failed", "passed"])
    assert run_part({"a": skip}, host, 60) == "skipped"


@pytest.mark.parametrize(("sent", "outcome"), [(0, "out of time"), (signal.SIGTERM, "interrupted")])
def test_a_part_cut_short_writes_its_report_and_ends_its_job(host, sent, outcome):
    seen = {}

    def endless(host):
        with started("timeit", ["import time; time.sleep(60)"], host.log("job")) as process:
            seen.update(job=process.pid, after_a_kill=outcomes(host.out))
            os.kill(os.getpid(), sent)
            time.sleep(60)

    run_part({"a": lambda _: {}, "b": endless, "c": lambda _: {}}, host, 30 if sent else 2)
    assert outcomes(host.out) == (outcome, ["passed", "unfinished", "not run"])
    assert seen["after_a_kill"] == ("unfinished", ["passed", "unfinished", "not run"])
    assert not psutil.pid_exists(seen["job"])


@pytest.mark.parametrize("recipe", recipes.LARGE)
@pytest.mark.parametrize("method", ["cmsda", "cmss"])
def test_a_share_of_a_large_recipe_is_one_ghost_group_that_fills_a_gpu(recipe, method):
    words = [recipe, f"method.name={method}", "data.root=shards"]
    share = config_from_words([*words, *recipes.one_gpus_share(words)])
    assert share.model.ghost_groups == 1
    assert share.data.source_batch + share.data.target_batch >= 64


def test_the_manual_lists_every_part():
    table = (ROOT / "docs/gpu.md").read_text().partition("| part |")[2]
    named = re.findall(r"`([\w-]+)`", " ".join(re.findall(r"^\|([^|]*)", table, re.M)))
    assert named == list(PARTS)


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_a_part_runs_to_its_end(part):
    finish([sys.executable, "-m", "benchmarks.gpu_check", part, "--rehearse"])
    assert outcomes(f"gpu-check/{part}") == ("passed", ["passed"] * len(PARTS[part]))


@pytest.mark.slow
@pytest.mark.parametrize("precision", agreement.TOLERANCES)
def test_a_job_with_a_slightly_wrong_gradient_does_not_agree(host, precision):
    host.out.mkdir()
    words = [*agreement.ghost(1), "method.contrastive_weight=0.5"]
    with pytest.raises(Failed, match="Weights differ"):
        agreement.agrees(host, "wrong", words, 1, precision=precision)
