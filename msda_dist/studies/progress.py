"""How far a running study is: the trials done, the time left, and the trials under way."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import fmean

from rich.console import Console
from rich.live import Live
from rich.text import Text

from msda_dist.progress import duration
from msda_dist.runs.folder import METRICS
from msda_dist.storage.stored_json import parse_json
from msda_dist.studies.folder import Candidate, Row, Study, StudyFolder, Trial
from msda_dist.studies.planning import Planner

_MAX_LISTED = 8
_MIN_WORK = 0.05
"""The share of a trial that must have run before its row's speed counts as known."""
_MIN_SECONDS_BETWEEN_LINES = 60
_TAIL_BYTES = 2**16
_SHOWN = {
    "loss": "loss",
    "score/source_validation": "source_validation",
    "score/infomax": "infomax",
    "target/sample_accuracy": "sample accuracy",
}


@dataclass
class _Running:
    row: Row
    candidate: Candidate
    shares: dict[str, float]
    """The share of its steps that each of the job's trials has done, by name."""
    reported_at: float
    line: str = ""


class StudyProgress:
    """A terminal gets lines that are redrawn, and a log gets them now and then."""

    def __init__(
        self,
        planner: Planner,
        study: Study,
        folder: StudyFolder,
        done: set[str],
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._planner, self._study, self._folder = planner, study, folder
        self._say, self._clock = say, clock
        self._done = set(done)
        self._running: dict[str, _Running] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        self._work: dict[str, float] = defaultdict(float)
        """By row, the workers' seconds since this start, and the trials' worth of steps in them."""
        self._workers = 1
        self._began = self._shown_at = clock()
        self._live: Live | None = None

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not (sys.stdout.isatty() and sys.stderr.isatty()):
            yield
            return
        with Live(console=Console(), auto_refresh=False, transient=True) as self._live:
            yield

    def report(self, job_id: str, row: Row, candidate: Candidate, trials: Sequence[Trial]) -> None:
        """Take note of a job that is running. A worker reports every few seconds."""
        now = self._clock()
        logs = {t.name: self._latest(t) for t in trials if t.name not in self._done}
        steps = {name: self._planner.steps(self._planner.configs[name]) for name in logs}
        shares = {name: log.get("step", 0) / max(1, steps[name]) for name, log in logs.items()}
        if not logs:
            return
        job = self._running.setdefault(job_id, _Running(row, candidate, shares, now))
        self._workers = max(self._workers, len(self._running))
        self._seconds[row.label] += now - job.reported_at
        for trial in trials:
            # A resumed trial falls back to its checkpoint, which is no work done.
            if (advance := shares.get(trial.name, 0) - job.shares.get(trial.name, 0)) > 0:
                self._work[row.label] += advance
                log = logs[trial.name]
                values = (f"{name} {log[key]:.3f}" for key, name in _SHOWN.items() if key in log)
                job.line = f"{row.describe(candidate, trial)}: step {log['step']:,} of "
                job.line += ", ".join([f"{steps[trial.name]:,}", *values])
        job.shares, job.reported_at = shares, now
        self._show(now)

    def end(self, trials: Sequence[Trial]) -> None:
        """These trials will not run any further."""
        self._done.update(trial.name for trial in trials)
        for job in self._running.values():
            job.shares = {n: share for n, share in job.shares.items() if n not in self._done}
        self._running = {job_id: job for job_id, job in self._running.items() if job.shares}

    def left(self) -> Counter[str]:
        """The number of trials that are still to run, by row."""
        study = self._study
        left = Counter(row.label for row, _, t in study.trials() if t.name not in self._done)
        for row in study.rows:
            left[row.label] += (
                self._planner.left_to_draw(row) * len(study.targets) * len(study.seeds)
            )
        return left

    def summary(self) -> str:
        left, done = self.left(), len(self._done)
        text = f"{done:,} of {done + left.total():,} trials done"
        if not left.total() or (seconds := self.seconds_left(left)) is None:
            return text
        may_prune = self._planner.search.asha and any(r.kind == "space" for r in self._study.rows)
        return f"{text}, {'up to' if may_prune else 'about'} {duration(seconds)} left"

    def seconds_left(self, left: Mapping[str, int]) -> float | None:
        """Each row has its measured speed. One that has not begun has the mean of the others."""
        costs = {
            row: self._seconds[row] / work for row, work in self._work.items() if work >= _MIN_WORK
        }
        if not costs:
            return None
        costs = dict.fromkeys(left, fmean(costs.values())) | costs
        total, longest = sum(count * costs[row] for row, count in left.items()), 0.0
        for job in self._running.values():
            cost, shares = costs[job.row.label], job.shares.values()
            total -= cost * sum(shares)
            longest = max(longest, cost * (len(shares) - sum(shares)))
        return max(longest, total / min(self._workers, sum(left.values())))

    def _show(self, now: float) -> None:
        # In a log, lines come ever more rarely, so that a study of days has about a hundred.
        wait = 1 if self._live else max(_MIN_SECONDS_BETWEEN_LINES, (now - self._began) / 20)
        if now - self._shown_at < wait:
            return
        self._shown_at = now
        jobs = [f"  {job.line}" for job in self._running.values() if job.line]
        more = [f"  and {len(jobs) - _MAX_LISTED:,} more"] if len(jobs) > _MAX_LISTED else []
        text = "\n".join([f"{self.summary()}.", *jobs[:_MAX_LISTED], *more])
        if self._live:
            self._live.update(Text(text), refresh=True)
        else:
            self._say(text)

    def _latest(self, trial: Trial) -> dict[str, float]:
        """The latest value of each key, from the end of the trial's log."""
        latest: dict[str, float] = {}
        with suppress(FileNotFoundError), (self._folder.of(trial) / METRICS).open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
            for line in file:
                with suppress(ValueError, TypeError):  # The first and the last line may be cut.
                    latest |= parse_json(line)
        return latest
