"""How a rank's failure reaches the user once: through `msda launch`, or beside plain torchrun."""

import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

from msda_dist.errors import Failure, InputError, Outage
from msda_dist.storage.files import write_json

FOLDER_VARIABLE = "MSDA_FAILURE_REPORTS"
"""`msda launch` sets it to the folder in which it looks for its ranks' reports."""


class Report(NamedTuple):
    message: str
    status: int
    is_outage: bool = False
    time: float = 0
    restarts: int = 0

    @classmethod
    def of(cls, failure: Failure) -> "Report":
        restarts = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
        is_outage = isinstance(failure, Outage)
        return cls(str(failure), failure.exit_status, is_outage, time.time(), restarts)

    def show(self) -> None:
        print(f"msda: {self.message}", file=sys.stderr, flush=True)


def report(failure: Failure) -> None:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        if _is_first_to_report(str(failure)):
            Report.of(failure).show()
        return
    try:
        write_json(Path(folder, f"{os.getpid()}.json"), Report.of(failure)._asdict())
    except OSError:  # The failure may be this very disk's.
        Report.of(failure).show()
    if isinstance(failure, InputError) and int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)):
        os.kill(os.getppid(), signal.SIGTERM)  # A restart would meet the same fault.


def collected(folder: Path) -> list[Report]:
    return [Report(**json.loads(path.read_bytes())) for path in folder.glob("*.json")]


def _is_first_to_report(message: str) -> bool:
    """torchrun ends all ranks once one exits, so the first to fail must report, not rank 0."""
    if not (error_file := os.environ.get("TORCHELASTIC_ERROR_FILE")):
        return True
    name = hashlib.sha256(message.encode(errors="replace")).hexdigest()[:16]
    try:
        (Path(error_file).parent.parent / f"said-{name}").touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
