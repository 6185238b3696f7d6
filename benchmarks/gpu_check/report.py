"""Running a part's checks against a deadline. Its report is whole at every moment."""

import json
import signal
import time
import traceback
from contextlib import contextmanager

import torch

from msda_dist.storage.files import write_bytes

PASSED, SKIPPED, FAILED = "passed", "skipped", "failed"
OUT_OF_TIME, INTERRUPTED, UNFINISHED = "out of time", "interrupted", "unfinished"


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class CutShort(BaseException):
    pass


def require(condition, reason):
    if not condition:
        raise Failed(reason)


def run_part(checks, host, limit):
    """A check takes the host, and returns its figures. Returns the part's outcome."""
    began, part = time.monotonic(), host.out.name
    entries = {name: {"outcome": "not run"} for name in checks}

    def write(outcome):
        report = {
            "format_version": 2,
            "part": part,
            "outcome": outcome,
            "on_gpu": not host.rehearsing,
            "torch": str(torch.__version__),
            "seconds": round(time.monotonic() - began, 1),
            "checks": entries,
        }
        write_bytes(host.out / "report.json", json.dumps(report, indent=2).encode())

    host.out.mkdir(parents=True, exist_ok=True)
    try:
        with _cut_short_by_signals(limit):
            for name, check in checks.items():
                entries[name] = {"outcome": UNFINISHED}
                write(UNFINISHED)  # This one stands after a SIGKILL.
                entries[name] = _attempt(check, host)
                print(f"{part}: {name}: {json.dumps(entries[name])}", flush=True)
        found = {entry["outcome"] for entry in entries.values()}
        outcome = next(each for each in (FAILED, PASSED, SKIPPED) if each in found)
    except CutShort as cut:
        outcome = str(cut)
    write(outcome)
    print(f"{part}: {outcome}, in {host.out / 'report.json'}", flush=True)
    return outcome


def _attempt(check, host):
    began = time.monotonic()
    try:
        entry = {"outcome": PASSED, **check(host)}
    except Skipped as reason:
        entry = {"outcome": SKIPPED, "reason": str(reason)}
    except Failed as reason:
        entry = {"outcome": FAILED, "reason": str(reason)}
    except Exception:
        entry = {"outcome": FAILED, "reason": traceback.format_exc()}
    return entry | {"seconds": round(time.monotonic() - began, 1)}


@contextmanager
def _cut_short_by_signals(limit):
    def cut(number, _):
        for each in before:  # A second signal must not stop the report.
            signal.signal(each, lambda *_: None)
        raise CutShort(OUT_OF_TIME if number == signal.SIGALRM else INTERRUPTED)

    numbers = signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP
    # One that is ignored, as SIGHUP is under nohup, stays so.
    before = {n: own for n in numbers if (own := signal.getsignal(n)) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, cut)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            signal.signal(number, handler)
