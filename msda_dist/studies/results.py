"""What a study's trials have shown so far, and the choice among them.

Target labels enter a choice only under the rule `oracle`.
"""

from collections import defaultdict
from functools import cached_property
from statistics import fmean
from typing import Literal

from msda_dist.runs import snapshots
from msda_dist.runs.folder import SNAPSHOTS
from msda_dist.runs.reader import RunReader
from msda_dist.runs.scores import MEANINGS, ensemble_agreement
from msda_dist.studies.folder import FAILURE, Candidate, Row, Study, StudyFolder, Trial

Status = Literal["finished", "failed", "stopped by ASHA", "unfinished", "not started"]


class StudyResults:
    def __init__(self, folder: StudyFolder, study: Study) -> None:
        self.folder, self.study = folder, study
        self._runs: dict[str, RunReader] = {}

    @property
    def rule_in_words(self) -> str:
        if self.study.select == "oracle":
            return "ORACLE: settings were chosen by target accuracy, which needs target labels."
        return (
            f"Settings were chosen without target labels, by {self.study.select}: "
            f"{MEANINGS[self.study.select]}, averaged over seeds and targets."
        )

    def run(self, trial: Trial) -> RunReader:
        return self._runs.setdefault(trial.name, RunReader(self.folder.of(trial)))

    def failure(self, trial: Trial) -> str | None:
        path = self.folder.of(trial) / FAILURE
        return path.read_text("utf-8").strip() if path.exists() else None

    def status(self, candidate: Candidate, trial: Trial) -> Status:
        if self.run(trial).result:
            return "finished"
        if self.failure(trial):
            return "failed"
        if candidate.stopped:
            return "stopped by ASHA"
        return "unfinished" if self.run(trial).record else "not started"

    def value(self, trial: Trial, rule: str) -> float | None:
        if rule == "oracle":
            return self.run(trial).accuracy
        if rule == "ensv":
            return self._agreements.get(trial.name)
        return self.run(trial).result.get("scores", {}).get(rule)

    def score(
        self, candidate: Candidate, rule: str | None = None, target: str | None = None
    ) -> float | None:
        """The mean over seeds and, by default, targets. It is None if a trial has no value."""
        trials = [trial for trial in candidate.trials if target in (None, trial.target)]
        values = [self.value(trial, rule or self.study.select) for trial in trials]
        return None if None in values else fmean(values)  # type: ignore[arg-type]

    def columns(self, candidate: Candidate | None) -> list[list[float]]:
        """For each target and then for their mean, a value for every seed, or none if one lacks it.

        The values are accuracies in percent, or selection scores if a target has no labels.
        """
        study = self.study
        rule, scale = ("oracle", 100) if study.labelled else (study.select, 1)
        found: dict[str, list[float]] = {target: [] for target in study.targets}
        for trial in candidate.trials if candidate else ():
            if (value := self.value(trial, rule)) is not None:
                found[trial.target].append(scale * value)
        whole = [each if len(each) == len(study.seeds) else [] for each in found.values()]
        return [*whole, list(map(fmean, zip(*whole, strict=False)))]

    def winner(self, row: Row) -> Candidate | None:
        """A row's only candidate needs no choosing, and so no score."""
        scored = [each for each in row.candidates if self.score(each) is not None]
        if len(row.candidates) == 1 and row.kind != "space":
            return row.candidates[0]
        return max(scored, key=lambda each: self.score(each) or 0, default=None)

    def ranking(self) -> list[tuple[Row, Candidate]]:
        """The rows' finished winners, best first. Training on target labels does not compete."""
        winners = [(row, self.winner(row)) for row in self.study.rows]
        scored = [
            (row, winner)
            for row, winner in winners
            if winner and self.score(winner) is not None and not row.trains_on_target_labels
        ]
        return sorted(scored, key=lambda each: -(self.score(each[1]) or 0))

    @cached_property
    def _agreements(self) -> dict[str, float]:
        """EnsV, among the finished trials that share a target, a seed and a sample."""
        groups = defaultdict(list)
        for row, _, trial in self.study.trials():
            paths = snapshots.stored(self.folder.of(trial) / SNAPSHOTS)
            if paths and self.run(trial).result and not row.trains_on_target_labels:
                groups[trial.target, trial.seed].append((trial.name, paths[-1]))
        agreements: dict[str, float] = {}
        for members in groups.values():
            alike: dict[tuple, dict] = defaultdict(dict)
            for name, path in members:
                last = snapshots.read(path, ["ids", "domains", "probabilities"])
                sample = last.target("ids").tobytes(), *last.classes
                alike[sample][name] = last.target("probabilities")
            for each in alike.values():
                agreements |= zip(each, ensemble_agreement(list(each.values())), strict=True)
        return agreements
