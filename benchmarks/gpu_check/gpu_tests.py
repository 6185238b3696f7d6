"""The tests that are marked `gpu`. A rehearsal runs the same tests' cases for the CPU."""

import ast
from functools import partial
from importlib.util import find_spec

from benchmarks.gpu_check import ROOT
from benchmarks.gpu_check.jobs import needs, output_of
from benchmarks.gpu_check.outcomes import require

MARK = "pytest.mark.gpu"


def marked_tests():
    """Each test that has a case for a GPU, as its file, its name and its decorators' source."""
    for path in sorted(ROOT.glob("tests/**/test_*.py")):
        for node in ast.parse(path.read_text()).body:
            decorators = " ".join(map(ast.unparse, getattr(node, "decorator_list", ())))
            if MARK in decorators:
                yield path, node.name, decorators


def passes(host, of_methods):
    needs("pytest", "hypothesis", "psutil")
    # They are named one by one, because other files import optional extras.
    tests = [
        f"{path}::{name}"
        for path, name, _ in marked_tests()
        if (path.parent.name == "methods") == of_methods
        and ("import pynvml" not in path.read_text() or find_spec("pynvml"))
    ]
    require(tests, "No file has such tests.")
    options = "-m", "not gpu" if host.rehearsing else "gpu", "-v", "-p", "no:cacheprovider"
    printed = output_of(host, "pytest", "pytest", [*options, *tests])
    return {"summary": printed.splitlines()[-1].strip("= ")}


CHECKS = {
    "tests": {"pytest": partial(passes, of_methods=False)},
    "methods": {"pytest": partial(passes, of_methods=True)},
}
