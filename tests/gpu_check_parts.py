"""Parts for the tests of `make gpu-check`'s schedule. They import nothing that takes time."""

import os
import signal
import time

from benchmarks.gpu_check.jobs import started
from benchmarks.gpu_check.outcomes import Skipped, require

_DEAF = "import signal, time; signal.signal(15, 1); signal.signal(10, 1); time.sleep(99)"


def passes(host):
    return {"figure": 1}


def skips(host):
    raise Skipped("It needs more.")


def hangs(host):
    """Its job ignores every signal that it can."""
    with started("timeit", [_DEAF], host.log("job")) as job:
        host.log("said").write_text("last words")
        host.note({"pids": [os.getpid(), job.pid]})
        job.wait()


def ticks(host):
    while not (host.scratch / "timed").exists():
        with (host.scratch / "ticks").open("a") as file:
            file.write(".")
        time.sleep(0.005)
    return {}


def counts_ticks(host):
    """The ticks of another part in a while, once the schedule has had time to pause it."""
    while not (path := host.scratch / "ticks").exists():
        time.sleep(0.01)
    with host.alone() as is_alone:
        time.sleep(1)
        before = path.stat().st_size
        time.sleep(0.5)
        figures = {"ticks": path.stat().st_size - before, "alone": is_alone()}
    (host.scratch / "timed").touch()
    return figures


CHECKS = {
    "passes": {"a": passes},
    "skips": {"a": passes, "b": skips},
    "fails": {"a": lambda _: require(False, "no"), "b": lambda _: 1 / 0, "c": passes},
    "crashes": {"a": lambda _: os.kill(os.getpid(), signal.SIGKILL)},
    "hangs": {"a": passes, "b": hangs, "c": passes},
    "ticks": {"a": ticks},
    "times": {"a": counts_ticks},
}
