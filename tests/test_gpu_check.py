"""`make gpu-check`, rehearsed on the CPU."""

import json
import re
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from importlib import import_module
from pathlib import Path

import psutil
import pytest

from benchmarks.gpu_check import agreement, ghost, gpu_tests, recipes, speed, wheels
from benchmarks.gpu_check.host import Host
from benchmarks.gpu_check.outcomes import Failed
from benchmarks.gpu_check.parts import DEFAULT, PARTS
from msda_dist.config.resolving import config_from_words
from msda_dist.models import norm
from tests.jobs import ROOT, finish, started

COMMAND = """
import pathlib, sys
from benchmarks.gpu_check import __main__ as command, parts, schedule
names, limit, jobs, schedule.LONGEST_PAUSE = {}
command._SECONDS_TO_END = 2
asked = [parts.Part(name, "tests.gpu_check_parts") for name in names]
status = command.check(asked, pathlib.Path("out"), limit, jobs, True)
assert "torch" not in sys.modules and "msda_dist" not in sys.modules
sys.exit(status)
"""


def command(*names, limit=60, jobs=1, longest_pause=60):
    Path("out").mkdir()
    arguments = [sys.executable, "-c", COMMAND.format((names, limit, jobs, longest_pause))]
    return started(arguments, env={"TMPDIR": str(Path.cwd())})


def report(folder="out"):
    path = Path(folder, "report.json")
    return json.loads(path.read_text()) if path.exists() else {}


def outcomes(name):
    part = report()["parts"][name]
    return part["outcome"], [check["outcome"] for check in part.get("checks", {}).values()]


def hung_pids():
    checks = report().get("parts", {}).get("hangs", {}).get("checks", {})
    return checks.get("b", {}).get("pids")


def archived(name):
    with tarfile.open("out/logs.tar.gz") as archive:
        return archive.extractfile(f"logs/{name}").read().decode()


def have_ended(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_running, pids))


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "part").mkdir()
    return Host(tmp_path / "part", tmp_path, rehearsing=True)


def test_a_failure_or_a_crash_stops_nothing_else():
    with command("fails", "crashes", "passes") as job:
        assert job.wait() == 1
    assert outcomes("fails") == ("failed", ["failed", "failed", "passed"])
    assert outcomes("crashes") == ("failed", ["failed"])
    assert outcomes("passes") == ("passed", ["passed"])
    assert "ZeroDivisionError" in archived("fails/part.log")
    assert sorted(path.name for path in Path("out").iterdir()) == ["logs.tar.gz", "report.json"]


@pytest.mark.parametrize(
    ("name", "status", "word"), [("passes", 0, "passed"), ("skips", 3, "skipped")]
)
def test_a_skip_is_no_pass(name, status, word):
    with command(name) as job:
        assert job.wait() == status
        assert f"{name}  {word}" in job.output
    assert report()["outcome"] == outcomes(name)[0] == word


def test_the_deadline_holds_though_a_job_hangs():
    with command("hangs", "passes", limit=6) as job:
        assert job.wait(30) == 3
    assert report()["seconds"] < 6
    assert outcomes("hangs") == ("out of time", ["passed", "out of time", "not run"])
    assert outcomes("passes") == ("not run", [])
    assert "in hangs" in archived("hangs/part.log")  # Where it stood.
    assert have_ended(hung_pids())


@pytest.mark.parametrize(
    ("sent", "outcome"), [(signal.SIGTERM, "interrupted"), (signal.SIGKILL, "unfinished")]
)
def test_a_killed_command_leaves_both_files_and_no_job(sent, outcome):
    with command("hangs") as job:
        job.until(hung_pids)
        job.process.send_signal(sent)
        job.wait()
        assert have_ended(hung_pids())
    assert report()["outcome"] == outcome
    assert outcomes("hangs") == (outcome, ["passed", outcome, "not run"])
    assert archived("hangs/said.log") == "last words"


@pytest.mark.parametrize(("longest_pause", "alone"), [(60, True), (0.1, False)])
def test_others_are_paused_while_a_part_is_timed_but_not_for_ever(longest_pause, alone):
    with command("ticks", "times", jobs=2, longest_pause=longest_pause) as job:
        assert job.wait() == 0
    figures = report()["parts"]["times"]["checks"]["a"]
    assert figures["alone"] == alone == (figures["ticks"] == 0)


def test_the_speed_is_all_the_images_over_all_the_seconds(host):
    fast = {"seconds_per_step": 1, "images_per_second": 100, "data_wait_share": 0}
    slow = {"seconds_per_step": 4, "images_per_second": 25, "data_wait_share": 0.75}
    figures = speed._speed(host, [fast, slow], 150, aim=50)
    assert figures["images_per_second"] == pytest.approx(200 / 5)
    assert (figures["data_wait_share"], figures["met"]) == (3 / 5, False)
    assert speed._speed(host, [fast], 150, aim=50)["met"] is None


@pytest.mark.parametrize(("groups", "agrees"), [(8, True), (4, False)])
def test_the_ghost_layers_check_tells_eight_groups_from_four(monkeypatch, groups, agrees):
    set_groups = norm.set_ghost_groups
    monkeypatch.setattr(norm, "set_ghost_groups", lambda layer, _: set_groups(layer, groups))
    assert (max(ghost.errors_of_the_largest_layer("cpu").values()) < ghost.TOLERANCE) == agrees


def test_the_wheels_are_what_the_host_lacks_and_what_those_need():
    Path("has.txt").write_text("# A note\nOld_One==1.0\nnew==2.1+cu130\nany\nlocal @ file:///x\n")
    needs = {"a>=1": ["b==3", "any", "c; extra == 'more'", "d; python_version < '3.12'"]}
    fetched = []
    wheels.fetch_lacking(
        ["a>=1", "old-one>=2", "new>=2", "local", "a"],
        wheels.read_packages(Path("has.txt")),
        "3.12",
        lambda line: fetched.append(line) or needs.get(line, []),
    )
    assert fetched == ["a>=1", "old-one>=2", "b==3"]


def test_only_the_wheels_that_python_lacks_are_installed_and_only_in_the_scratch_folder(tmp_path):
    with zipfile.ZipFile(packed := tmp_path / "packed-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("packed.py", "")
        wheel.writestr(
            "packed-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: packed\nVersion: 1"
        )
        wheel.writestr("packed-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("packed-1.dist-info/RECORD", "")
    older = tmp_path / "numpy-1.0-py3-none-any.whl"
    assert wheels.install([packed, older], tmp_path / "site") == [packed]
    assert (tmp_path / "site/packed.py").exists()


def test_every_test_for_a_gpu_has_a_case_for_the_cpu():
    marked = list(gpu_tests.marked_tests())
    assert [name for _, name, decorators in marked if "'cpu'" not in decorators] == []
    # A mark on a whole file or class would escape that, and `make gpu-check` too.
    everywhere = sum(path.read_text().count(gpu_tests.MARK) for path in ROOT.glob("tests/**/*.py"))
    assert everywhere == sum(decorators.count(gpu_tests.MARK) for *_, decorators in marked) > 0


@pytest.mark.parametrize("recipe", recipes.LARGE)
@pytest.mark.parametrize("method", ["cmsda", "cmss"])
def test_a_share_of_a_large_recipe_is_one_ghost_group_that_fills_a_gpu(recipe, method):
    words = [recipe, f"method.name={method}", "data.root=shards"]
    share = config_from_words([*words, *recipes.one_gpus_share(words)])
    assert share.model.ghost_groups == 1
    assert share.data.source_batch + share.data.target_batch >= 64


def test_every_part_has_checks_and_is_in_the_manual():
    assert all(import_module(part.module).CHECKS[name] for name, part in PARTS.items())
    tables = re.findall(
        r"^\| part \|.*?\n\n", (ROOT / "docs/gpu-check.md").read_text(), re.M | re.S
    )
    cells = [" ".join(re.findall(r"^\|([^|]*)", table, re.M)) for table in tables]
    default, longer = (re.findall(r"`([\w-]+)`", each) for each in cells)
    assert default == ["setup", *(part.name for part in DEFAULT)]
    assert default[1:] + longer == list(PARTS)


@pytest.mark.parametrize("words", [["resnet19"], ["--limit=0"], ["--jobs=0"], ["--out=a_file"]])
def test_a_bad_argument_is_refused_at_once(host, words):
    Path("a_file").touch()
    arguments = [sys.executable, "-m", "benchmarks.gpu_check", *words]
    ended = subprocess.run(arguments, capture_output=True, text=True)
    assert ended.returncode == 2
    assert words[0].partition("=")[0] in ended.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_a_part_runs_to_its_end(part):
    finish([sys.executable, "-m", "benchmarks.gpu_check", part, "--rehearse"])
    assert report("gpu-check")["parts"][part]["outcome"] == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("precision", agreement.TOLERANCES)
def test_a_job_with_a_slightly_wrong_gradient_does_not_agree(host, precision):
    words = [*agreement.ghost(1), "method.contrastive_weight=0.5"]
    with pytest.raises(Failed, match="Weights differ"):
        agreement.agrees(host, "wrong", words, 1, precision=precision)
