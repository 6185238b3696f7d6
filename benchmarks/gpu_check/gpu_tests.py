"""The tests that are marked `gpu`. A rehearsal collects them, and they skip."""

from functools import partial
from importlib.util import find_spec

from benchmarks.gpu_check.jobs import ROOT, ending, started
from benchmarks.gpu_check.report import Skipped, require

NEEDED = "pytest", "hypothesis", "psutil"


def passes(host, of_methods):
    if lacking := [name for name in NEEDED if not find_spec(name)]:
        raise Skipped(f"The tests need {', '.join(lacking)}.")
    # Only these files are collected, because others import optional extras.
    files = [
        path
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if "pytest.mark.gpu" in (text := path.read_text())
        and ("import pynvml" not in text or find_spec("pynvml"))
        and (path.parent.name == "methods") == of_methods
    ]
    require(files, "No file has such tests.")
    log = host.log("pytest")
    with started("pytest", ["-m", "gpu", "-v", "-p", "no:cacheprovider", *files], log) as process:
        require(process.wait() == 0, ending(log))
    return {"summary": log.read_text().splitlines()[-1].strip("= ")}


PARTS = {
    "tests": {"pytest": partial(passes, of_methods=False)},
    "methods": {"pytest": partial(passes, of_methods=True)},
}
