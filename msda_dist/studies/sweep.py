"""A study while it runs: which job is next, what ASHA decides, and a line for each trial."""

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean
from threading import Event
from typing import Any, NamedTuple

from msda_dist.config.plugins import import_spec
from msda_dist.config.schema import flatten
from msda_dist.engine.snapshots import snapshot_steps
from msda_dist.runs import snapshots
from msda_dist.runs.folder import SNAPSHOTS
from msda_dist.runs.health import fault_in_snapshot
from msda_dist.runs.method_source import trust
from msda_dist.runs.reader import RunReader
from msda_dist.storage.files import write_bytes
from msda_dist.studies.folder import FAILURE, Candidate, Row, Study, StudyFolder, Trial
from msda_dist.studies.guards import guards_of, trials_over
from msda_dist.studies.planning import Planner, snapshots_under_asha, trial_settings
from msda_dist.studies.progress import StudyProgress
from msda_dist.studies.results import StudyResults
from msda_dist.studies.selection import Scores, score_parts
from msda_dist.studies.trial_runner import Progress, TrialSpec

_WORST_SCORE = -1.0
"""The score that ASHA and Optuna get for a candidate with a fault. Every real one is higher."""


class Job(NamedTuple):
    """What a worker runs: a trial of a grid, or all trials of a candidate, which ASHA averages."""

    row: Row
    candidate: Candidate
    trials: list[Trial]


class Sweep:
    def __init__(
        self,
        planner: Planner,
        study: Study,
        folder: StudyFolder,
        make_asha: Callable[[int, int], Any],
        stop: Event,
        say: Callable[[str], None],
    ) -> None:
        self._planner, self._study, self._folder = planner, study, folder
        self._stop, self._say = stop, say
        self._jobs: dict[str, Job] = {}
        self._taken = trials_over(planner, study, folder)
        self.progress = StudyProgress(planner, study, folder, self._taken, say)
        self._final_scores: dict[str, float] = {}
        self._queue = self._all_jobs()
        self._asha = {}
        search = planner.search
        for row in (row for row in study.rows if row.kind == "space" and search.asha):
            asha = self._asha[row.label] = make_asha(
                snapshots_under_asha(planner.common), search.reduction
            )
            for number, candidate in enumerate(row.candidates):
                for rung, score in enumerate(candidate.rungs, 1):
                    asha.promotes(number, rung, score)

    def next_job(self, job_id: str) -> list[TrialSpec] | None:
        if self._stop.is_set() or (job := next(self._queue, None)) is None:
            return None
        self._jobs[job_id] = job
        return [self._spec(job, trial) for trial in job.trials]

    def should_continue(self, job_id: str, progress: Progress) -> bool:
        row, candidate, trials = job = self._jobs[job_id]
        self.progress.report(job_id, *job)
        if name := progress.get("ended"):
            self._announce(job_id, next(trial for trial in trials if trial.name == name))
        if (rung := progress.get("rung", 0)) > len(candidate.rungs):
            scores = [self._score_at(job, trial, rung) for trial in candidate.trials]
            score = _WORST_SCORE if _WORST_SCORE in scores else fmean(scores)
            number = next(n for n, other in enumerate(row.candidates) if other is candidate)
            candidate.rungs.append(score)
            candidate.stopped = not self._asha[row.label].promotes(number, rung, score)
            self._folder.write(self._study)
            if candidate.stopped:
                why = ", where it had collapsed or diverged" if score == _WORST_SCORE else ""
                self.progress.end(trials)
                outcome = f"{row.label}, {candidate}: stopped by ASHA at rung {rung}{why}"
                self._say(f"[{self.progress.summary()}] {outcome}")
        return not (candidate.stopped or self._stop.is_set())

    def record_lost_worker(self, job_id: str, reason: str) -> None:
        job = self._jobs[job_id]
        if trial := next((t for t in job.trials if not self._folder.is_finished(t)), None):
            self._folder.of(trial).mkdir(parents=True, exist_ok=True)
            text = f"Ray lost its worker. {reason}\n"
            write_bytes(self._folder.of(trial) / FAILURE, text.encode())
            self._announce(job_id, trial)

    def _all_jobs(self) -> Iterator[Job]:
        """Jobs go seed by seed, so that a study which is cut short has whole tables."""
        listed = list(self._study.trials())
        for seed in self._study.seeds:
            for row, candidate, trial in listed:
                if row.kind != "space" and trial.seed == seed:
                    yield from self._if_pending(Job(row, candidate, [trial]))
        searches = [row for row in self._study.rows if row.kind == "space"]
        for number in range(self._planner.search.trials):
            for row in searches:
                if number == len(row.candidates):
                    self._planner.add_drawn(row, list(map(self._final_score, row.candidates)))
                    self._folder.write(self._study)
                candidate = row.candidates[number]
                yield from self._if_pending(Job(row, candidate, candidate.trials))

    def _if_pending(self, job: Job) -> Iterator[Job]:
        """Yield the job with only its pending trials. A search may draw the same trial twice."""
        untaken = [trial for trial in job.trials if trial.name not in self._taken]
        trials = [trial for trial in untaken if not self._folder.is_finished(trial)]
        self.progress.end([trial for trial in untaken if trial not in trials])
        if trials and not job.candidate.stopped:
            self._taken.update(trial.name for trial in trials)
            yield job._replace(trials=trials)

    def _spec(self, job: Job, trial: Trial) -> TrialSpec:
        config = self._planner.configs[trial.name]
        pauses = self._pauses(job.row, trial)
        values = dict(flatten(config.model_dump(mode="json"))) | {"run.name": job.row.label}
        values |= trial_settings(config, self._study.select, has_rungs=bool(pauses))
        values["run.stop_on"] = guards_of(config, self._study)
        to_come = {rung: step for rung, step in pauses.items() if rung > len(job.candidate.rungs)}
        if source := config.method_class.source:
            trust(source)
        where = import_spec(config.method_class) if source else None
        return TrialSpec(trial.name, values, to_come, source, where)

    def _pauses(self, row: Row, trial: Trial) -> dict[int, int]:
        """The step of each of ASHA's rungs."""
        config = self._planner.configs[trial.name]
        steps = sorted(snapshot_steps(snapshots_under_asha(config), self._planner.steps(config)))
        times = self._asha[row.label].times if row.label in self._asha else []
        return {rung: steps[time - 1] for rung, time in enumerate(times, 1)}

    def _score_at(self, job: Job, trial: Trial, rung: int) -> float:
        step, folder = self._pauses(job.row, trial)[rung], self._folder.of(trial)
        taken = snapshots.stored(folder / SNAPSHOTS)
        snapshot = next((path for path in taken if path.stem == f"step-{step:08d}"), None)
        if snapshot and fault_in_snapshot(snapshot):
            return _WORST_SCORE
        line = next((line for line in RunReader(folder).lines if line["step"] == step), {})
        scores = {key.removeprefix("score/"): value for key, value in line.items()}
        scores["oracle"] = line.get("target/sample_accuracy", 0.0)
        return self._steering_score(scores, score_parts(scores, snapshot))

    def _steering_score(self, scores: Mapping[str, float], parts: Scores) -> float:
        """The score for ASHA and Optuna. It leaves out agreement, which each new trial changes."""
        if (rule := self._study.select) != "auto":
            return scores.get(rule, 0.0)
        return fmean(parts.values() or [scores.get("infomax", 0.0)])

    def _final_score(self, candidate: Candidate) -> float | None:
        """The score that Optuna learns from, or None until the candidate has ended."""
        name = candidate.trials[0].name
        if name not in self._final_scores:
            results = StudyResults(self._folder, self._study)
            if any(map(results.fault, candidate.trials)):
                return _WORST_SCORE
            if not results.competes(candidate):
                return None
            self._final_scores[name] = fmean(
                self._steering_score(_scores(results.run(trial)), results.parts(trial))
                for trial in candidate.trials
            )
        return self._final_scores[name]

    def _announce(self, job_id: str, trial: Trial) -> None:
        job, results = self._jobs[job_id], StudyResults(self._folder, self._study)
        run, fault = results.run(trial), results.fault(trial)
        # A trial without a result takes the rest of its job with it.
        self.progress.end([trial] if run.result else job.trials)
        if fault:
            outcome = f"{fault.kind.upper()}. {fault.reason}"
        else:
            scores, rule = _scores(run), self._study.select
            shown = ("source_validation", "class_ami", "infomax") if rule == "auto" else (rule,)
            figures = [f"{key} {scores[key]:.3f}" for key in shown if key in scores]
            if run.accuracy is not None and rule != "oracle":
                figures.append(f"target accuracy {run.accuracy:.1%}")
            outcome = ", ".join(figures) or "done"
        self._say(
            f"[{self.progress.summary()}] {job.row.describe(job.candidate, trial)}: {outcome}"
        )


def _scores(run: RunReader) -> dict[str, float]:
    """A finished run's value under each rule that needs no other run."""
    oracle = {} if run.accuracy is None else {"oracle": run.accuracy}
    return run.result.get("scores", {}) | oracle
