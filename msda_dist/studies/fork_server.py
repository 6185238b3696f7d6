"""A process that has done a trial's imports, and forks a copy of itself for each rank of a trial.

The imports take longer than all else that a short trial does beside its steps. The server never
computes and never touches CUDA, because neither thread pools nor CUDA survive a fork.
"""

import atexit
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Self

from msda_dist.runs.child_python import python_module
from msda_dist.studies import trial

_WHILE_IMPORTING = {
    "OMP_NUM_THREADS": "1",
    # If a library asks whether there is a GPU, the answer then does not initialise CUDA.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


class Rank:
    """A handle on a running rank, which saves and ends when asked to, or when this process dies."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.status: int | None = None
        """The rank's exit status once it has ended, or minus the signal that killed it."""
        self._pid: int | None = None

    def receive(self) -> None:
        """Read the next message, which must be ready. The pid comes first, and then the status."""
        try:
            number = self.connection.recv()
        except (EOFError, OSError):  # The process that reports on the rank is gone.
            self.status = -signal.SIGKILL
            return
        if self._pid is None:
            self._pid = number
        else:
            self.status = number

    def stop(self) -> None:
        with suppress(OSError):
            self.connection.send_bytes(b"")

    def close(self) -> None:
        if self.status is None and self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self.connection.close()


class ForkServer:
    """A client of the server at `address`. If no server answers there, the client starts one."""

    def __init__(self, address: str = "") -> None:
        self.address = address
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def start(self) -> None:
        """Start a server without waiting for it. Requests wait until its imports are done."""
        self.close()
        # Only this user can enter the folder. A socket's path must be short, as Ray's must.
        if parent := os.environ.get("RAY_TMPDIR") or None:
            Path(parent).mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix="msda-", dir=parent)
        self.address = str(Path(self._exits.enter_context(folder), "forks").absolute())
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen(socket.SOMAXCONN)
            command, environment = python_module("msda_dist.studies.fork_server")
            process = subprocess.Popen(
                [*command, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment | _WHILE_IMPORTING,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self._exits.enter_context(process)
        self._exits.callback(process.kill)

    def fork(self, request: trial.Request) -> Rank:
        if not self.address:
            self.start()
        try:
            connection = Client(self.address)
        except (FileNotFoundError, ConnectionRefusedError):
            self.start()
            connection = Client(self.address)
        connection.send(request)
        return Rank(connection)

    def close(self) -> None:
        """Stop the server that this client started. Ranks that are running go on."""
        self._exits.close()


def _serve(listener: socket.socket) -> Connection:
    """Serve until standard input closes. Only a fork returns, with its client's connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Forks that have ended leave no zombies.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection = Connection(listener.accept()[0].detach())
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _fork_and_report(connection: Connection) -> None:
    """Fork again, and return only in the child. The parent tells the client how the child ends."""
    if pid := os.fork():
        with suppress(OSError):
            connection.send(pid)
            connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray's workers pass on blocked signals.
    with suppress(Exception):  # The trial meets the same error, and has a log to show it in.
        trial.preload()
    gc.freeze()  # Or each fork would copy these objects when its collector first visits them.
    connection = _serve(socket.socket(fileno=int(sys.argv[1])))
    request = connection.recv()
    _fork_and_report(connection)
    os.setsid()
    os.dup2(connection.fileno(), 0)
    connection.close()
    status = trial.run(request)
    # Python's own exit would go on to take its thousands of modules apart, for most of a second.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
