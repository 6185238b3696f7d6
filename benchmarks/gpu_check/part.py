"""The process of one part. It runs its checks in turn, and keeps their outcomes in a file.

python -m benchmarks.gpu_check.part MODULE FOLDER SCRATCH gpu|rehearsal
"""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks.gpu_check.host import CHECKS, Host, write_json
from benchmarks.gpu_check.outcomes import (
    FAILED,
    NOT_RUN,
    PASSED,
    SKIPPED,
    UNFINISHED,
    Failed,
    Skipped,
)


def run_checks(checks, host):
    """A check takes the host, and returns its figures."""
    entries = {name: {"outcome": NOT_RUN} for name in checks}

    def note(name, figures):
        entries[name] |= figures
        write_json(host.out / CHECKS, entries)

    for name, check in checks.items():
        note(name, {"outcome": UNFINISHED})
        began = time.monotonic()
        entry = _attempt(check, replace(host, note=partial(note, name)))
        note(name, entry | {"seconds": round(time.monotonic() - began, 1)})


def _attempt(check, host):
    try:
        return {**check(host), "outcome": PASSED}
    except Skipped as reason:
        return {"outcome": SKIPPED, "reason": str(reason)}
    except Failed as reason:
        return {"outcome": FAILED, "reason": str(reason)}
    except Exception as error:
        traceback.print_exc()
        return {"outcome": FAILED, "reason": f"{error!r}. part.log has the traceback."}


def _end_with_the_command():
    """The command holds the other end of this pipe, so even its SIGKILL leaves no job behind."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    module, folder, scratch, mode = sys.argv[1:]
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    host = Host(Path(folder), Path(scratch), rehearsing=mode == "rehearsal")
    run_checks(import_module(module).CHECKS[host.out.name], host)
