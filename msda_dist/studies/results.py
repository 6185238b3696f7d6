"""What a study's trials have shown so far, and the choice among them.

Target labels enter a choice only under the rule `oracle`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from msda_dist.runs import snapshots
from msda_dist.runs.folder import SNAPSHOTS
from msda_dist.runs.health import Fault, find_fault
from msda_dist.runs.reader import RunReader
from msda_dist.runs.score_descriptions import MEANINGS
from msda_dist.studies import selection
from msda_dist.studies.folder import FAILURE, Candidate, Row, Study, StudyFolder, Trial

Status = Literal[
    "finished", "collapsed", "diverged", "failed", "stopped by ASHA", "unfinished", "not started"
]

COMBINED = "combined"
_MEANINGS = MEANINGS | {
    "oracle": "target accuracy",
    COMBINED: "source accuracy and, where three or more of a method's candidates can win, "
    "ClassAMI and their agreement with each other",
}


class Choice(NamedTuple):
    row: Row
    candidate: Candidate


class StudyResults:
    def __init__(self, folder: StudyFolder, study: Study) -> None:
        self.folder, self.study = folder, study
        is_auto = study.select == "auto"
        self.among_settings = COMBINED if is_auto else study.select
        """The score that compares the candidates of one method."""
        self.among_methods = "infomax" if is_auto else study.select
        """The score that compares the methods' winners."""
        self._runs: dict[str, RunReader] = {}
        self._faults: dict[str, Fault | None] = {}

    @property
    def rule_in_words(self) -> str:
        rule = self.among_settings
        if rule == "oracle":
            return "ORACLE: settings were chosen by target accuracy, which needs target labels."
        name = f"the {rule} score" if rule == COMBINED else rule
        text = (
            f"Settings were chosen without target labels, by {name}: {_MEANINGS[rule]}, "
            "averaged over seeds and targets."
        )
        if rule == COMBINED and (methods := ", ".join(self._chosen_by_source_accuracy())):
            text += f" For {methods} only two can win, so source accuracy alone chose."
        return text

    def run(self, trial: Trial) -> RunReader:
        if trial.name not in self._runs:
            self._runs[trial.name] = RunReader(self.folder.of(trial))
        return self._runs[trial.name]

    def fault(self, trial: Trial) -> Fault | None:
        """What is wrong with the trial, if anything. Its candidate then cannot win."""
        if trial.name not in self._faults:
            run, path = self.run(trial), self.folder.of(trial) / FAILURE
            fault = find_fault(run)
            if not (fault or run.result) and path.is_file():  # It was killed, or never began.
                reason = path.read_text("utf-8", "replace").strip()
                fault = Fault("diverged" if "not finite" in reason else "failed", reason)
            self._faults[trial.name] = fault
        return self._faults[trial.name]

    def status(self, candidate: Candidate, trial: Trial) -> Status:
        if fault := self.fault(trial):
            return fault.kind
        if self.run(trial).result:
            return "finished"
        if candidate.stopped:
            return "stopped by ASHA"
        return "unfinished" if self.run(trial).record else "not started"

    def competes(self, candidate: Candidate) -> bool:
        """Whether all the candidate's trials have finished, and none has collapsed or diverged."""
        return all(self.status(candidate, trial) == "finished" for trial in candidate.trials)

    def value(self, trial: Trial, rule: str) -> float | None:
        if rule == "oracle":
            return self.run(trial).accuracy
        if rule in ("ensv", COMBINED):
            return (self._ensv if rule == "ensv" else self._combined).get(trial.name)
        return self.run(trial).result.get("scores", {}).get(rule)

    def parts(self, trial: Trial) -> selection.Scores:
        """The parts of the combined score that a finished trial decides alone."""
        snapshot = None if self._is_refitted(trial) else self._last_snapshot(trial)
        return selection.score_parts(self.run(trial).result.get("scores", {}), snapshot)

    def score(
        self, candidate: Candidate, rule: str | None = None, target: str | None = None
    ) -> float | None:
        """The mean over seeds and, by default, targets; or None if a trial has no value."""
        trials = [trial for trial in candidate.trials if target in (None, trial.target)]
        values = [self.value(trial, rule or self.among_settings) for trial in trials]
        return None if None in values else fmean(values)  # type: ignore[arg-type]

    def columns(self, candidate: Candidate | None) -> list[list[float]]:
        """A table's row: each target's values by seed, and then their means over the targets.

        The values are accuracies in percent, or selection scores if a target has no labels. A
        target that lacks any seed has no values.
        """
        study = self.study
        rule, scale = ("oracle", 100) if study.labelled else (self.among_methods, 1)
        found: dict[str, list[float]] = {target: [] for target in study.targets}
        for trial in candidate.trials if candidate else ():
            if (value := self.value(trial, rule)) is not None:
                found[trial.target].append(scale * value)
        columns = [values if len(values) == len(study.seeds) else [] for values in found.values()]
        return [*columns, list(map(fmean, zip(*columns, strict=False)))]

    def winner(self, row: Row) -> Candidate | None:
        scored = [c for c in row.candidates if self.competes(c) and self.score(c) is not None]
        return max(scored, key=lambda candidate: self.score(candidate) or 0, default=None)

    def shown(self, row: Row) -> Candidate | None:
        """The candidate whose figures fill the row: its only one, or else its winner."""
        return row.candidates[0] if len(row.candidates) == 1 else self.winner(row)

    def ranking(self) -> list[Choice]:
        """The rows' winners, grouped by method, best first. An oracle's row does not compete."""
        by_method: dict[str, list[Choice]] = defaultdict(list)
        for row in self.study.rows:
            if not row.trains_on_target_labels and (winner := self.winner(row)):
                by_method[row.method].append(Choice(row, winner))
        methods = [
            sorted(choices, key=lambda choice: -(self.score(choice.candidate) or 0))
            for choices in by_method.values()
        ]
        methods.sort(key=lambda best: -(self.score(best[0].candidate, self.among_methods) or 0))
        return [choice for choices in methods for choice in choices]

    def left_out(self) -> list[tuple[Row, Candidate, list[Trial]]]:
        """The candidates that cannot win, each with its trials that have a fault."""
        return [
            (row, candidate, faulty)
            for row in self.study.rows
            for candidate in row.candidates
            if (faulty := list(filter(self.fault, candidate.trials)))
        ]

    @cached_property
    def _ensv(self) -> dict[str, float]:
        finished = (
            trial
            for row, candidate, trial in self.study.trials()
            if not row.trains_on_target_labels and self.status(candidate, trial) == "finished"
        )
        return self._agreements(finished, selection.ensemble_agreement)

    @cached_property
    def _competitors(self) -> dict[str, list[Candidate]]:
        """Each method's candidates that can win. One that several rows share counts once."""
        by_method: dict[str, dict[str, Candidate]] = defaultdict(dict)
        for row in self.study.rows:
            for candidate in filter(self.competes, row.candidates):
                by_method[row.method][candidate.trials[0].name] = candidate
        return {method: list(found.values()) for method, found in by_method.items()}

    def _chosen_by_source_accuracy(self) -> list[str]:
        swept = {row.method for row in self.study.rows if len(row.candidates) > 1}
        return [
            method
            for method, candidates in self._competitors.items()
            if method in swept
            and len(candidates) == 2
            and self._combined_by_method[method].is_source_accuracy
        ]

    @cached_property
    def _combined_by_method(self) -> dict[str, selection.CombinedScores]:
        by_method = {}
        for method, candidates in self._competitors.items():
            trials = {trial.name: trial for c in candidates for trial in c.trials}
            parts = {name: self.parts(trial) for name, trial in trials.items()}
            unchanged = [trial for trial in trials.values() if not self._is_refitted(trial)]
            for name, value in self._agreements(unchanged, selection.pairwise_agreement).items():
                parts[name]["agreement"] = value
            by_method[method] = selection.combined_scores(parts, len(candidates))
        return by_method

    @cached_property
    def _combined(self) -> dict[str, float]:
        combined: dict[str, float] = {}
        for method, scores in self._combined_by_method.items():
            trials = (trial for c in self._competitors[method] for trial in c.trials)
            # With no sources, no snapshots and no ClassAMI, only InfoMax is left.
            combined |= scores.by_trial or {t.name: self.value(t, "infomax") or 0 for t in trials}
        return combined

    def _is_refitted(self, trial: Trial) -> bool:
        """The last snapshot of such a trial may show the classifier from before the refit."""
        return bool(self.run(trial).result.get("refit"))

    def _last_snapshot(self, trial: Trial) -> Path | None:
        return max(snapshots.stored(self.folder.of(trial) / SNAPSHOTS), default=None)

    def _agreements(
        self, trials: Iterable[Trial], compare: Callable[[dict[str, Path]], selection.Scores]
    ) -> dict[str, float]:
        groups: dict[tuple[str, int], dict] = defaultdict(dict)
        for trial in trials:
            if path := self._last_snapshot(trial):
                groups[trial.target, trial.seed][trial.name] = path
        return {name: value for paths in groups.values() for name, value in compare(paths).items()}
