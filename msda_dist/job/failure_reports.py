"""How a rank's failure reaches the user once: through `msda launch`, or beside plain torchrun."""

import hashlib
import json
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msda_dist.errors import Failure, InputError, Outage, RunStopped, named_error
from msda_dist.storage.files import write_json

FOLDER_VARIABLE = "MSDA_FAILURE_REPORTS"
"""`msda launch` sets it to the folder in which it looks for its ranks' reports."""
_RUN_FOLDER = "run"


class Report(NamedTuple):
    message: str
    status: int
    ranks: Sequence[int] = ()
    """Those that failed. A fault that is the whole job's, such as one in the input, has none."""
    is_outage: bool = False
    time: float = 0

    @classmethod
    def of(cls, failure: Failure) -> "Report":
        is_outage = isinstance(failure, Outage)
        return cls(str(failure), failure.exit_status, (), is_outage, time.time())

    def show(self) -> None:
        print(f"msda: {self.message}", file=sys.stderr, flush=True)


def report(failure: Failure) -> None:
    if not _tell_launcher(failure) and _is_first_to_report(str(failure)):
        Report.of(failure).show()


@contextmanager
def noting_crash() -> Iterator[None]:
    """Tell the launcher of an unexpected error, whose traceback Python goes on to print."""
    try:
        yield
    except (Failure, OSError):
        raise
    except Exception as error:
        _tell_launcher(Failure(named_error(error)))
        raise


def note_run(path: Path) -> None:
    """Tell the launcher where the run is, because a rank that is killed cannot record that."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        with suppress(OSError):
            Path(folder, _RUN_FOLDER).write_bytes(os.fsencode(path))


def noted_run(folder: Path) -> Path | None:
    """The run folder that rank 0 has opened, if it is on this node and has got so far."""
    noted = folder / _RUN_FOLDER
    return Path(os.fsdecode(noted.read_bytes())) if noted.exists() else None


def take_reports(folder: Path) -> list[Report]:
    """The reports since the last call, oldest first."""
    reports = []
    for path in list(folder.glob("*.json")):
        reports.append(Report(**json.loads(path.read_bytes())))
        path.unlink()
    return sorted(reports, key=lambda each: each.time)


def _tell_launcher(failure: Failure) -> bool:
    """Returns whether `msda launch` will show the failure."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return False
    try:
        write_json(Path(folder, f"{os.getpid()}.json"), _with_ranks(failure)._asdict())
    except OSError:  # The failure may be this very disk's.
        return False
    would_recur = isinstance(failure, InputError) or getattr(failure, "stop_on", None)
    if would_recur and int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)):
        os.kill(os.getppid(), signal.SIGTERM)  # This keeps the launcher from restarting.
    return True


def _with_ranks(failure: Failure) -> Report:
    report, size = Report.of(failure), int(os.environ.get("WORLD_SIZE", 1))
    ranks = failure.ranks or (int(os.environ.get("RANK", 0)),)
    is_the_jobs = isinstance(failure, InputError) and len(failure.ranks) in (0, size)
    if is_the_jobs or (isinstance(failure, RunStopped) and not report.is_outage):
        return report
    who = f"Rank {ranks[0]}"
    if len(ranks) > 1:
        who = "All ranks" if len(ranks) == size else f"Ranks {', '.join(map(str, ranks))}"
    return report._replace(message=f"{who} failed: {report.message}", ranks=ranks)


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
