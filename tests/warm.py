"""`python -m MODULE` without its ten seconds of imports, as a fork of a process that has them.

torchrun is still the real one. It forks its ranks where it would start new interpreters.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from torch.distributed.elastic.multiprocessing.subprocess_handler import SubprocessHandler

# The first start launches the server, which must not inherit the variables of that one test.
_SERVERS_ENV = os.environ | {
    "PYTHONPATH": str(Path(__file__).parent.parent),
    "OMP_NUM_THREADS": "1",
}


class WarmProcess:
    """As much of `subprocess.Popen` as the tests and torchrun use."""

    def __init__(self, command, env, log):
        """Without a `log`, it is a rank, and a fork of the torchrun that calls this."""
        self.args = list(map(str, command))
        words = self.args[self.args.index("-m") + 1 :]
        context = multiprocessing.get_context("forkserver" if log else "fork")
        context.set_forkserver_preload(["tests.preloaded", __name__])
        self._process = context.Process(target=_run_module, args=(words, env, log))
        with mock.patch.dict(os.environ, _SERVERS_ENV, clear=True):
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_module(words, env, log):
    os.environ.clear()
    os.environ.update(env)
    if log is None:
        _leave_torchrun()
    else:
        with Path(log).open("a") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        # The server's streams remember what kind of file they were opened on.
        sys.stdout, sys.stderr = (os.fdopen(number, "w", 1, closefd=False) for number in (1, 2))
    sys.argv = words
    sys.path.insert(0, str(Path.cwd()))
    SubprocessHandler._popen = _fork_rank
    try:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()


def _fork_rank(handler, command, env):
    return WarmProcess(command, env, log=None)


def _leave_torchrun():
    """A rank keeps torchrun's output, but has a session and signal handlers of its own."""
    os.setsid()
    for number in signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
