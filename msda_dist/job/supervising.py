"""Watching the ranks for `msda launch`: which one failed and why."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torch.distributed.launcher import api as launcher

from msda_dist.config.schema import Config
from msda_dist.errors import Failure, RunStopped
from msda_dist.job import failure_reports
from msda_dist.job.failure_reports import Report
from msda_dist.runs import failures
from msda_dist.runs.folder import FAILURE, RESULT, RunFolder
from msda_dist.runs.tracking import mirroring
from msda_dist.storage.copies import sending_changes

_SECONDS_OF_ONE_FAULT = 5
"""A rank that dies later than this after another's report was killed by the launcher."""


class Supervisor:
    def __init__(self, reports: Path, config: Config) -> None:
        self._reports, self._config = reports, config
        self._exits: dict[int, Any] = {}
        """How each rank of this node has failed, as torch has it."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """torch's launcher takes no agent as an argument, so its class is replaced for a while."""
        supervisor, stock = self, launcher.LocalElasticAgent

        class Agent(stock):  # type: ignore[valid-type, misc]
            restarts = 0

            def _monitor_workers(self, group: Any) -> Any:
                result = super()._monitor_workers(group)
                supervisor._exits = result.failures
                return result

            def _restart_workers(self, group: Any) -> None:
                if supervisor._exits:
                    self.restarts += 1
                    cause = supervisor.cause(is_final=False)
                    why = cause.message if cause else "A rank was told to stop."
                    _say(f"restart {self.restarts} of {group.spec.max_restarts}. {why}")
                else:
                    _say("restarting, because another node has joined or has restarted.")
                super()._restart_workers(group)

            def _start_workers(self, group: Any) -> Any:
                failure_reports.take_reports(supervisor._reports)  # They are an earlier start's.
                return super()._start_workers(group)

        launcher.LocalElasticAgent = Agent  # type: ignore[misc]
        try:
            yield
        finally:
            launcher.LocalElasticAgent = stock  # type: ignore[misc]

    def cause(self, is_final: bool = True) -> Report | None:
        """What ended the latest start. A rank's own fault comes before the others' loss of it."""
        reports = failure_reports.take_reports(self._reports)
        faults = [
            each for each in reports if each.status != RunStopped.exit_status or each.is_outage
        ]
        crash = None if faults else next(self._crashes(reports), None)
        self._exits = {}
        if crash and is_final:
            self._record(crash)
        return crash or next(iter(faults or reports), None)

    def _crashes(self, reports: list[Report]) -> Iterator[Report]:
        """The ranks that died of themselves, without a message of ours."""
        times = [*(each.time for each in reports), *(e.timestamp for e in self._exits.values())]
        for rank, end in self._exits.items():
            status, is_early = end.exitcode, end.timestamp <= min(times) + _SECONDS_OF_ONE_FAULT
            if status == -signal.SIGKILL and is_early:
                how = "was killed, most likely for lack of memory."
            elif status < 0 and is_early and status not in (-signal.SIGTERM, -signal.SIGINT):
                how = f"died of {end.signal_name()}."
            elif status > 0 and status != RunStopped.exit_status:
                how = f"exited with status {status}. Its output says why."
            else:
                continue
            yield Report(f"Rank {rank} {how}", status if status > 0 else 128 - status, [rank])

    def _record(self, crash: Report) -> None:
        """The other ranks can only have recorded that they lost one."""
        if not (path := failure_reports.noted_run(self._reports)) or (path / RESULT).exists():
            return
        folder, config = RunFolder(path), self._config
        with (
            suppress(OSError, Failure),
            mirroring(path, config.tracking, lambda text: None),
            sending_changes(path, config.run.dir or path),
            folder.locked(),
        ):
            (folder / FAILURE).unlink(missing_ok=True)
            failures.write_first(folder, Failure(crash.message), crash.ranks)


def _say(text: str) -> None:
    print(f"msda launch: {text}", file=sys.stderr, flush=True)
