"""One rank of a trial, which lives only as long as the process that holds its standard input.

Ray's workers import this module too, so it imports torch only when a function needs it.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from msda_dist.errors import Failure, Paused, as_failure
from msda_dist.runs.method_source import SOURCE
from msda_dist.storage.files import open_to_append

SECONDS_TO_SAVE = 60
ERROR_PREFIX = "msda: "

_IMPORTED_BY_MOST_TRIALS = (
    "msda_dist.job.training",
    "msda_dist.config.resolving",
    "torch._dynamo",  # Every optimiser imports this module.
    "sklearn.cluster",
    "timm",
)


@dataclass(frozen=True)
class Request:
    values: dict[str, Any]
    """The config, by dotted key."""
    pause_at: int | None
    import_spec: dict[str, str] | None
    """Set only for a user's method, whose source is in the run folder."""
    log: Path
    threads: int
    environment: dict[str, str]


def preload() -> None:
    for module in _IMPORTED_BY_MOST_TRIALS:
        import_module(module)
    import_module("msda_dist.methods").registry()


def run(request: Request) -> int:
    """Turn this process, which is a fresh fork, into the rank. Return its exit status."""
    os.environ.clear()
    os.environ.update(request.environment | {"OMP_NUM_THREADS": str(request.threads)})
    with open_to_append(request.log) as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    threading.Thread(target=_stop_when_told, daemon=True).start()
    try:
        _train(request)
    except (Failure, OSError) as error:
        print(f"{ERROR_PREFIX}{as_failure(error)}", file=sys.stderr, flush=True)
        return as_failure(error).exit_status
    return 0


def _train(request: Request) -> None:
    import torch
    from threadpoolctl import threadpool_limits

    from msda_dist.config import plugins
    from msda_dist.config.resolving import resolve
    from msda_dist.job import training

    # The libraries read OMP_NUM_THREADS when the server imported them.
    threadpool_limits(request.threads)
    torch.set_num_threads(request.threads)
    method_class = None
    if where := request.import_spec:
        path = Path(request.values["run.dir"], SOURCE)
        method_class = plugins.load(path.read_bytes(), str(path), where["class"], where["package"])
    with suppress(Paused):
        # The values go in as a recipe, so that ghost groups are fitted as they were when the
        # study was checked.
        training.run(resolve(request.values, {}, method_class), request.pause_at)


def _stop_when_told() -> None:
    """Any byte on standard input is a request to stop, and so is the end of that input."""
    with suppress(ConnectionError):
        os.read(0, 64)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_SAVE)
    os._exit(1)
