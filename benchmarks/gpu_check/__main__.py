"""python -m benchmarks.gpu_check [PART ...] [--out DIR] [--limit S] [--jobs N] [--rehearse]"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_check.outcomes import FAILED, INTERRUPTED, PASSED
from benchmarks.gpu_check.parts import DEFAULT, PARTS, SETUP
from benchmarks.gpu_check.report import Report
from benchmarks.gpu_check.schedule import Schedule

LIMIT = 540
INCOMPLETE = 3
"""The exit status if nothing failed, but something was skipped or did not finish."""
_SECONDS_TO_END = 10
"""They are kept for ending the jobs, the last report, and removing the scratch folder."""
_CORES_FOR_A_PART = 3


def parse():
    parser = argparse.ArgumentParser("make gpu-check", usage=__doc__)
    add, jobs = parser.add_argument, max(1, len(os.sched_getaffinity(0)) // _CORES_FOR_A_PART)
    add("parts", nargs="*", metavar="PART", help=f"all, or some of: {', '.join(PARTS)}")
    add("--out", type=Path, default="gpu-check", help="gets report.json and logs.tar.gz")
    add("--limit", type=float, default=LIMIT, help=f"seconds for everything (default: {LIMIT})")
    add("--jobs", type=int, default=jobs, help=f"parts side by side (default here: {jobs})")
    add("--rehearse", action="store_true", help="on the CPU, at a tiny size")
    arguments = parser.parse_args()
    names = list(PARTS) if "all" in arguments.parts else dict.fromkeys(arguments.parts)
    if unknown := [name for name in arguments.parts if name not in (*PARTS, "all")]:
        parser.error(f"Unknown part '{unknown[0]}'. Give all, or some of: {', '.join(PARTS)}.")
    if not _SECONDS_TO_END < arguments.limit < 10**6:
        parser.error(f"--limit is a number of seconds above {_SECONDS_TO_END}.")
    if arguments.jobs < 1:
        parser.error("--jobs is 1 or more.")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {arguments.out} cannot be a folder ({error.strerror}).")
    arguments.parts = [PARTS[name] for name in names] or DEFAULT
    return arguments


def check(parts, out, limit, jobs, rehearse):
    """Returns the exit status."""
    began, signals = time.monotonic(), []
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # As SIGHUP is under nohup.
            signal.signal(number, lambda number, _: signals.append(number))

    def interruption():
        return INTERRUPTED if signals else None

    with tempfile.TemporaryDirectory(prefix="msda-gpu-check-", ignore_cleanup_errors=True) as made:
        scratch, logs, deadline = Path(made), Path(made, "logs"), began + limit - _SECONDS_TO_END
        report = Report(out, logs, began, {"on_gpu": not rehearse, "limit": limit, "jobs": jobs})
        schedule = Schedule(parts, logs, scratch, rehearse, jobs)
        schedule.run(deadline, interruption, report.watch)
        outcome = report.finish(schedule.entries())
    return {PASSED: 0, FAILED: 1}.get(outcome, INCOMPLETE)


if __name__ == "__main__":
    asked = parse()
    sys.exit(check([SETUP, *asked.parts], asked.out, asked.limit, asked.jobs, asked.rehearse))
