"""Starting the product in real processes."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from benchmarks.gpu_check.outcomes import Skipped, require

_POLL_SECONDS, _SECONDS_TO_EXIT = 0.02, 60


def needs(*packages):
    if lacking := [name for name in packages if not find_spec(name)]:
        raise Skipped(f"It needs {', '.join(lacking)}.")


@contextmanager
def started(module, arguments, log, env=None, output=None):
    """The process ends with the block. Its loader workers then notice, and follow it."""
    with log.open("w") as errors, output.open("w") if output else errors as printed:
        process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=errors,
            env=os.environ | (env or {}),
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def output_of(host, name, module, arguments, statuses=(0,), env=None):
    """Run a module to its end, and return what it printed."""
    log = host.log(name)
    output = log.with_suffix(".out")
    with started(module, arguments, log, env, output) as process:
        status = process.wait()
    telling = log if log.stat().st_size else output
    require(status in statuses, f"Exit status {status}. {ending(telling)}")
    return output.read_text()


def msda(host, name, arguments, statuses=(0,), env=None):
    return output_of(host, name, "msda_dist", arguments, statuses, env)


def ending(log):
    return f"{log.name} ends: " + " | ".join(log.read_text(errors="replace").splitlines()[-3:])


class Job:
    def __init__(self, folder, processes, logs):
        self.folder, self.processes, self._logs = folder, processes, logs

    def logged(self):
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def until(self, condition, status=None):
        """A rank that exits meanwhile must do so with `status`."""
        while not condition():
            for process, log in zip(self.processes, self._logs, strict=True):
                found = process.poll()
                require(found in (None, status), f"Exit status {found}. {ending(log)}")
            time.sleep(_POLL_SECONDS)

    def reaches(self, step):
        """Wait until the log has this step."""

        def has_logged():
            has_ended = all(process.poll() is not None for process in self.processes)
            found = any(line["step"] >= step for line in self.logged())
            require(found or not has_ended, f"It ended before step {step}. {ending(self._logs[0])}")
            return found

        self.until(has_logged, 0)

    def exits(self, status):
        # Polls are counted, because the clock goes on while a part is paused.
        polls = iter(range(int(_SECONDS_TO_EXIT / _POLL_SECONDS), -1, -1))

        def has_exited():
            require(next(polls), f"It hung at exit. {ending(self._logs[0])}")
            return all(process.poll() == status for process in self.processes)

        self.until(has_exited, status)

    def finish(self):
        """Its result, with what rank 0 saw of itself, once every rank has gone."""
        result = self.folder / "result.json"
        self.until(lambda: result.exists() or all(p.poll() == 0 for p in self.processes), 0)
        self.exits(0)
        observed = json.loads(self.folder.with_suffix(".rank0.json").read_text())
        return json.loads(result.read_text()) | {"observed": observed}


@contextmanager
def training(host, name, words, ranks=1, forced=True, start="", env=None):
    """Ranks get what torchrun would give them. Starting them here shows each one's exit status."""
    folder = host.run_folder(name)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    # Each takes itself for the only rank of a node, and so uses the first GPU.
    place = {"WORLD_SIZE": str(ranks), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    threads = {"OMP_NUM_THREADS": "1"} if host.rehearsing or ranks > 1 else {}
    mode = "shared" if ranks > 1 else "forced" if forced else "alone"
    logs = [host.log(f"{name} {start} rank{rank}") for rank in range(ranks)]
    with ExitStack() as exits:
        processes = []
        metrics = host.log(name).with_suffix(".metrics.jsonl")
        if not metrics.is_symlink():  # So the archive has it, even of a job that is cut short.
            metrics.symlink_to(folder / "metrics.jsonl")
        for rank, log in enumerate(logs):
            arguments = [mode, folder.with_suffix(f".rank{rank}.json"), *words, f"run.dir={folder}"]
            variables = address | place | threads | {"RANK": str(rank)} | (env or {})
            processes.append(
                exits.enter_context(started("benchmarks.gpu_check.rank", arguments, log, variables))
            )
        yield Job(folder, processes, logs)
