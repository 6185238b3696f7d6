"""Copying a study to MLflow, as a parent run with its trials as children."""

from pathlib import Path
from typing import Any

from msda_dist.runs.mlflow_client import connect
from msda_dist.runs.mlflow_mirror import (
    NAME_TAG,
    Mirror,
    explained,
    find_or_create,
    follow,
    set_tags,
)
from msda_dist.studies.folder import BEST, Candidate, Row, StudyFolder, Trial
from msda_dist.studies.outcome import faults_in_words, winner_in_words
from msda_dist.studies.results import StudyResults

_SECONDS_BEFORE_MLFLOW = 30
"""MLflow's start takes a core for seconds, which Ray and the first trials need more."""
_NOTE_TAG, _PARENT_TAG = "mlflow.note.content", "mlflow.parentRunId"


class StudyMirror:
    def __init__(self, path: Path, uri: str, experiment: str | None = None) -> None:
        self._folder, self._uri, self._experiment = StudyFolder(path), uri, experiment
        self._client: Any = None
        self._parent = self._experiment_id = ""
        self._children: dict[str, Mirror] = {}
        self._statuses: dict[str, str] = {}
        self._finished: set[str] = set()

    def sync(self, ended: bool) -> None:
        study = self._folder.read()
        assert study
        results = StudyResults(self._folder, study)
        mark = {"msda.selection": study.select}
        with explained(self._uri):
            if not self._parent:
                experiment = self._experiment or study.experiment
                self._client, self._experiment_id = connect(self._uri, experiment)
                parent = find_or_create(self._client, self._experiment_id, study.id, {}).info.run_id
                name = study.name + (" (oracle selection)" if study.select == "oracle" else "")
                set_tags(
                    self._client, parent, mark | {NAME_TAG: name, _NOTE_TAG: results.rule_in_words}
                )
                self._client.update_run(parent, status="RUNNING")
                self._parent = parent

        for row, candidate, trial in study.trials():
            if trial.name not in self._finished:
                self._sync_trial(results, row, candidate, trial, ended)

        if ended:
            ranking, lines = results.ranking(), winner_in_words(results)
            tags = {
                "msda.winner": f"{ranking[0].row.label} {ranking[0].candidate}" if ranking else "",
                _NOTE_TAG: "\n\n".join([*lines, results.rule_in_words, *faults_in_words(results)]),
            }
            has_best = (self._folder.path / BEST).exists()
            with explained(self._uri):
                set_tags(self._client, self._parent, tags)
                self._client.set_terminated(self._parent, "FINISHED" if has_best else "KILLED")

    def _sync_trial(
        self, results: StudyResults, row: Row, candidate: Candidate, trial: Trial, ended: bool
    ) -> None:
        run, fault = results.run(trial), results.fault(trial)
        status = results.status(candidate, trial)
        name = row.describe(candidate, trial)
        tags = {
            NAME_TAG: f"[{fault.kind}] {name}" if fault else name,
            "msda.status": status,
            "msda.fault": fault.reason if fault else "",
        }
        if run.record:
            if trial.name not in self._children:
                self._children[trial.name] = self._child(results, row, candidate, trial)
            is_over = ended or bool(run.result) or status == "stopped by ASHA"
            self._children[trial.name].sync(is_over, "FAILED" if fault else "KILLED")
            if self._statuses.get(trial.name) != status:
                self._children[trial.name].tag(tags)
                self._statuses[trial.name] = status
            if is_over:
                self._finished.add(trial.name)
        elif fault and ended:  # The trial failed before it had a run folder to mirror.
            identity = f"{results.study.id}-{trial.name}"
            tags[_PARENT_TAG] = self._parent
            with explained(self._uri):
                child = find_or_create(self._client, self._experiment_id, identity, tags)
                self._client.set_terminated(child.info.run_id, "FAILED")

    def _child(self, results: StudyResults, row: Row, candidate: Candidate, trial: Trial) -> Mirror:
        tags = {_PARENT_TAG: self._parent, NAME_TAG: row.describe(candidate, trial)}
        # MLflow plots the first three parameters that differ, and capitals sort first.
        swept = {f"Setting/{key}": value for key, value in candidate.values.items()}
        return Mirror(
            results.run(trial).folder,
            self._uri,
            self._experiment or results.study.experiment,
            tags,
            {"Method": row.label, **swept, "Target": trial.target},
            headline="target/accuracy" if results.study.labelled else "result/infomax",
        )


if __name__ == "__main__":
    follow(StudyMirror, _SECONDS_BEFORE_MLFLOW)
