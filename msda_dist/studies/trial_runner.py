"""What a node does with a job: it starts each trial as a process, and watches it."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msda_dist.runs.folder import CHECKPOINTS, RESULT
from msda_dist.runs.method_source import SOURCE
from msda_dist.storage.files import write_bytes
from msda_dist.studies import trial
from msda_dist.studies.folder import FAILURE, LOG

_SECONDS_BETWEEN_REPORTS = 2
_SECONDS_BETWEEN_SENDS = 30

Progress = dict[str, Any]
"""It is empty while a trial runs, has `ended` when one ends, and `rung` when all reach one."""


@dataclass(frozen=True)
class TrialSpec:
    name: str
    values: dict[str, Any]
    pauses: dict[int, int]
    """The step of each of ASHA's rungs that is still to come."""
    source: bytes | None = None
    """The source of a user's own method. The node may lack its file, or have another version."""
    import_spec: dict[str, str] | None = None


@dataclass(frozen=True)
class TrialResources:
    """What each trial gets. The CPUs and GPUs are per rank."""

    ranks: int
    cpus: int
    gpus: float
    environment: dict[str, str]


def run_job(
    specs: list[TrialSpec], resources: TrialResources, trials: Path, send: Callable[[str], None]
) -> Generator[Progress, None, None]:
    """Take all `specs` to each rung in turn, and then to the end. A failure ends the job."""
    for rung in [*specs[0].pauses, None]:
        for spec in specs:
            folder, pause_at = trials / spec.name, spec.pauses.get(rung or 0)
            if not _has_reached(folder, pause_at):
                yield from _run(spec, pause_at, resources, folder, send)
                if rung is None or (folder / FAILURE).exists():
                    yield {"ended": spec.name}
                if (folder / FAILURE).exists():
                    return
        if rung:
            yield {"rung": rung}


def _has_reached(folder: Path, step: int | None) -> bool:
    saved = (int(path.parent.name[5:]) for path in (folder / CHECKPOINTS).glob("step-*/*.json"))
    return (folder / RESULT).exists() or (step is not None and max(saved, default=0) >= step)


def _run(
    spec: TrialSpec,
    pause_at: int | None,
    resources: TrialResources,
    folder: Path,
    send: Callable[[str], None],
) -> Iterator[Progress]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FAILURE).unlink(missing_ok=True)
    values = spec.values | {"run.dir": str(folder), "tracking.enabled": False}
    values["run.shares_folder"] = True  # With its log and its method's source.
    if not resources.gpus:
        values["engine.device"] = "cpu"
    elif values["data.workers"] == "auto":  # Other trials have the node's other cores.
        values["data.workers"] = min(12, max(1, resources.cpus - 1))
    environment = os.environ | resources.environment | {"OMP_NUM_THREADS": str(resources.cpus)}
    environment[trial.SPEC_VARIABLE] = json.dumps(
        {"values": values, "pause_at": pause_at, "import_spec": spec.import_spec}
    )
    if spec.source:
        write_bytes(folder / SOURCE, spec.source)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local_addr=127.0.0.1"]
    launcher = [*launcher, f"--nproc_per_node={resources.ranks}"] if resources.ranks > 1 else []
    with (folder / LOG).open("ab") as log:
        start = log.tell()
        process = subprocess.Popen(
            [sys.executable, *launcher, "-m", trial.__name__],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        )
    try:
        sent_at = time.monotonic()
        while not _ends_within(process, _SECONDS_BETWEEN_REPORTS):
            if time.monotonic() - sent_at > _SECONDS_BETWEEN_SENDS:
                send(spec.name)
                sent_at = time.monotonic()
            yield {}
        if process.returncode:
            output = (folder / LOG).read_bytes()[start:].decode(errors="replace")
            (folder / FAILURE).write_text(_reason(output, process.returncode) + "\n", "utf-8")
    finally:
        assert process.stdin
        process.stdin.close()
        if not _ends_within(process, trial.SECONDS_TO_SAVE + 5):
            process.kill()
        send(spec.name)


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _reason(output: str, status: int) -> str:
    lines = output.strip().splitlines()
    if message := next((line for line in lines if line.startswith(trial.ERROR_PREFIX)), None):
        return message.removeprefix(trial.ERROR_PREFIX)
    if status < 0:
        return f"It was killed by {signal.Signals(-status).name}; {LOG} has its output."
    errors = [line for line in lines if "Error" in line] or lines or [""]
    return f"It exited with status {status}; {LOG} has its output. {errors[0][:300]}".strip()
