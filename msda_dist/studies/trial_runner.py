"""Running a job on a node: starting each trial's ranks, and watching them."""

import os
import signal
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from msda_dist.runs import checkpoints
from msda_dist.runs.folder import CHECKPOINTS, RESULT
from msda_dist.runs.method_source import SOURCE
from msda_dist.storage.files import write_bytes
from msda_dist.studies import trial
from msda_dist.studies.folder import FAILURE, LOG
from msda_dist.studies.fork_server import ForkServer, Rank

_SECONDS_BETWEEN_REPORTS = 2
_SECONDS_BETWEEN_SENDS = 30

Progress = dict[str, Any]
"""A job's report: empty while a trial runs, `ended` when one ends, `rung` when all reach one."""


@dataclass(frozen=True)
class TrialSpec:
    name: str
    values: dict[str, Any]
    pauses: dict[int, int]
    """The step of each of ASHA's rungs that is still to come."""
    source: bytes | None = None
    """The source of a user's method. The node may lack its file, or have another version."""
    import_spec: dict[str, str] | None = None


@dataclass(frozen=True)
class TrialResources:
    """What each trial gets. The CPUs and GPUs are per rank."""

    ranks: int
    cpus: int
    gpus: float
    environment: dict[str, str]


def run_job(
    specs: list[TrialSpec],
    resources: TrialResources,
    server: ForkServer,
    trials: Path,
    send: Callable[[str], None],
) -> Generator[Progress, None, None]:
    """Take all `specs` to each rung in turn, and then to the end. A failure ends the job."""
    yield {}  # The study may have been stopped while this job was waiting.
    for rung in [*specs[0].pauses, None]:
        for spec in specs:
            folder, pause_at = trials / spec.name, spec.pauses.get(rung or 0)
            if not _has_reached(folder, pause_at):
                yield from _run(spec, pause_at, resources, server, folder, send)
                if rung is None or (folder / FAILURE).exists():
                    yield {"ended": spec.name}
                if (folder / FAILURE).exists():
                    return
        if rung:
            yield {"rung": rung}


def _has_reached(folder: Path, step: int | None) -> bool:
    saved = checkpoints.stored(folder / CHECKPOINTS)
    return (folder / RESULT).exists() or (step is not None and max(saved, default=0) >= step)


def _run(
    spec: TrialSpec,
    pause_at: int | None,
    resources: TrialResources,
    server: ForkServer,
    folder: Path,
    send: Callable[[str], None],
) -> Iterator[Progress]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FAILURE).unlink(missing_ok=True)
    values = spec.values | {"run.dir": str(folder), "tracking.enabled": False}
    values["run.shares_folder"] = True  # The log and the method's source are there already.
    if not resources.gpus:
        values["engine.device"] = "cpu"
    elif values["data.workers"] == "auto":  # Other trials have the node's other cores.
        values["data.workers"] = min(12, max(1, resources.cpus - 1))
    if spec.source:
        write_bytes(folder / SOURCE, spec.source)
    log = folder / LOG
    log_start = log.stat().st_size if log.exists() else 0
    with ExitStack() as exits:
        exits.callback(send, spec.name)
        ranks: list[Rank] = []
        exits.callback(_stop, ranks)
        for variables in exits.enter_context(_rank_variables(resources.ranks)):
            environment = os.environ | resources.environment | variables
            request = trial.Request(
                values, pause_at, spec.import_spec, log, resources.cpus, environment
            )
            ranks.append(server.fork(request))
        sent_at = time.monotonic()
        while (status := _outcome(ranks)) is None:
            if not _receive(ranks, _SECONDS_BETWEEN_REPORTS):
                if time.monotonic() - sent_at > _SECONDS_BETWEEN_SENDS:
                    send(spec.name)
                    sent_at = time.monotonic()
                yield {}
        if status:
            output = log.read_bytes()[log_start:] if log.exists() else b""
            reason = _reason(output.decode(errors="replace"), status)
            write_bytes(folder / FAILURE, f"{reason}\n".encode())


@contextmanager
def _rank_variables(count: int) -> Iterator[list[dict[str, str]]]:
    """What torchrun would tell each of `count` ranks on one node."""
    if count == 1:
        yield [{}]
        return
    # A bound port is given to no other process, and rank 0 can still listen on it.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        host, port = reserved.getsockname()
        shared = {"MASTER_ADDR": host, "MASTER_PORT": str(port)}
        shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
        yield [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]


def _outcome(ranks: list[Rank]) -> int | None:
    """The status of a rank that has failed, 0 once all have succeeded, and until then None."""
    statuses = [rank.status for rank in ranks]
    return next(filter(None, statuses), None if None in statuses else 0)


def _receive(ranks: list[Rank], seconds: float) -> bool:
    """Wait for news of the ranks that are running. Return whether there was any."""
    ready = wait([rank.connection for rank in ranks if rank.status is None], seconds)
    for rank in ranks:
        if rank.connection in ready:
            rank.receive()
    return bool(ready)


def _stop(ranks: list[Rank]) -> None:
    """Give the ranks time to save, and kill those that are left."""
    for rank in ranks:
        rank.stop()
    deadline = time.monotonic() + trial.SECONDS_TO_SAVE + 5
    while any(rank.status is None for rank in ranks) and time.monotonic() < deadline:
        _receive(ranks, 1)
    for rank in ranks:
        rank.close()


def _reason(output: str, status: int) -> str:
    lines = output.strip().splitlines()
    if message := next((line for line in lines if line.startswith(trial.ERROR_PREFIX)), None):
        return message.removeprefix(trial.ERROR_PREFIX)
    if status < 0:
        return f"It was killed by {signal.Signals(-status).name}; {LOG} has its output."
    errors = [line for line in lines if "Error" in line] or lines or [""]
    return f"It exited with status {status}; {LOG} has its output. {errors[0][:300]}".strip()
