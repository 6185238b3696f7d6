"""Running the parts side by side, against one deadline.

Most of a part's time goes on starting and compiling, which need a core and hardly the GPU, so
parts overlap. While one of them times its steps, the others are paused.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from benchmarks.gpu_check import ROOT
from benchmarks.gpu_check.host import ALONE, CHECKS
from benchmarks.gpu_check.outcomes import FAILED, NOT_RUN, OUT_OF_TIME, PASSED, UNFINISHED, worst
from benchmarks.gpu_check.parts import SETUP
from benchmarks.gpu_check.wheels import SITE

LONGEST_PAUSE = 90
"""Seconds, after which a part that hangs in its timed steps holds up the others no more."""
_POLL_SECONDS, _SECONDS_TO_PRINT_STACKS, _SECONDS_TO_DIE = 0.1, 0.5, 1
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
}


class Started:
    """A part's process. It leads a process group, which holds all its jobs and their workers."""

    def __init__(self, part, logs, scratch, rehearsing):
        self.part, self.folder = part, logs / part.name
        self.folder.mkdir(parents=True)
        self.request = self.folder / ALONE
        self._began, self._ending = time.monotonic(), None
        self.seconds_paused = 0
        (site := scratch / SITE).mkdir(exist_ok=True)
        path = os.pathsep.join(filter(None, [str(site), str(ROOT), os.environ.get("PYTHONPATH")]))
        arguments = part.module, self.folder, scratch, "rehearsal" if rehearsing else "gpu"
        with (self.folder / "part.log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.gpu_check.part", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=scratch,
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": path},
                process_group=0,
            )

    def send(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def entry(self):
        """Its place in the report."""
        if self._ending:
            return self._ending
        path = self.folder / CHECKS
        return {
            "outcome": UNFINISHED,
            "seconds": round(time.monotonic() - self._began, 1),
            "seconds_paused": round(self.seconds_paused, 1),
            "checks": json.loads(path.read_text()) if path.exists() else {},
        }

    def conclude(self, cut_short=None):
        """Fix its entry. Unless it was `cut_short`, its process has ended."""
        entry = self.entry()
        if not cut_short and (status := self.process.returncode):
            entry["reason"] = f"Its process ended with status {status}. See its part.log."
            cut_short = FAILED
        for check in entry["checks"].values():
            if check["outcome"] == UNFINISHED:
                check["outcome"] = cut_short
        outcomes = [check["outcome"] for check in entry["checks"].values()]
        self._ending = entry | {"outcome": worst(filter(None, [cut_short, *outcomes]))}


class Schedule:
    def __init__(self, parts, logs, scratch, rehearsing, at_once):
        self._waiting, self._names = list(parts), [part.name for part in parts]
        self._place, self._at_once = (logs, scratch, rehearsing), at_once
        self._started, self._running = {}, []
        self._timing, self._timing_since = None, 0

    def entries(self):
        return {
            name: self._started[name].entry() if name in self._started else {"outcome": NOT_RUN}
            for name in self._names
        }

    def run(self, deadline, interruption, watch):
        """`interruption()` is an outcome once the command must stop. `watch` gets the entries."""
        try:
            while time.monotonic() < deadline and not interruption():
                self._collect()
                self._share_the_machine()
                self._start_more()
                if not self._running:
                    break
                watch(self.entries())
                time.sleep(_POLL_SECONDS)
        finally:
            self._cut_short(interruption() or OUT_OF_TIME)

    def _collect(self):
        for each in [each for each in self._running if each.process.poll() is not None]:
            self._running.remove(each)
            each.send(signal.SIGKILL)
            each.process.stdin.close()
            each.conclude()
            if each.part == SETUP and each.entry()["outcome"] != PASSED:
                self._waiting.clear()

    def _start_more(self):
        while self._waiting and not self._timing and len(self._running) < self._at_once:
            beside = [each.part for each in self._running]
            if beside and any(part.alone for part in (*beside, self._waiting[0])):
                return
            started = Started(self._waiting.pop(0), *self._place)
            self._started[started.part.name] = started
            self._running.append(started)

    def _share_the_machine(self):
        if self._timing:
            seconds = time.monotonic() - self._timing_since
            if seconds > LONGEST_PAUSE or self._timing not in self._running:
                self._timing.request.unlink(missing_ok=True)
            if self._timing.request.exists():
                return
            for each in self._paused():
                each.send(signal.SIGCONT)
                each.seconds_paused += seconds
        self._timing = next((each for each in self._running if each.request.exists()), None)
        self._timing_since = time.monotonic()
        for each in self._paused():
            each.send(signal.SIGSTOP)

    def _paused(self):
        return [each for each in self._running if self._timing and each is not self._timing]

    def _cut_short(self, outcome):
        """Their logs end with the stacks at which they stood."""
        if not self._running:
            return
        for each in self._running:
            each.conclude(outcome)
            each.send(signal.SIGUSR1)
            each.send(signal.SIGCONT)
        time.sleep(_SECONDS_TO_PRINT_STACKS)
        for each in self._running:
            each.send(signal.SIGKILL)
            each.process.stdin.close()
        deadline = time.monotonic() + _SECONDS_TO_DIE
        for each in self._running:
            with suppress(subprocess.TimeoutExpired):  # One that is stuck in the driver cannot die.
                each.process.wait(max(0, deadline - time.monotonic()))
