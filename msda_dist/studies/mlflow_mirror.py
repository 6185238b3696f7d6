"""Copying a study to MLflow, as a parent run with its trials as children."""

from pathlib import Path
from typing import Any

from msda_dist.runs.mlflow_client import connect, library
from msda_dist.runs.mlflow_mirror import NAME_TAG, Mirror, explained, find_or_create, follow
from msda_dist.studies.folder import BEST, Candidate, Row, StudyFolder, Trial
from msda_dist.studies.results import StudyResults


class StudyMirror:
    def __init__(self, path: Path, uri: str, experiment: str | None = None) -> None:
        self._folder, self._uri, self._experiment = StudyFolder(path), uri, experiment
        self._client: Any = None
        self._parent = ""
        self._children: dict[str, Mirror] = {}
        self._finished: set[str] = set()

    def sync(self, ended: bool) -> None:
        study = self._folder.read()
        assert study
        results = StudyResults(self._folder, study)
        mark = {"msda.selection": study.select}
        with explained(self._uri):
            if not self._parent:
                self._client, number = connect(self._uri, self._experiment or study.experiment)
                self._parent = find_or_create(self._client, number, study.id, {}).info.run_id
                name = study.name + (" (oracle selection)" if study.select == "oracle" else "")
                self._tag(mark | {NAME_TAG: name, "mlflow.note.content": results.rule_in_words})
                self._client.update_run(self._parent, status="RUNNING")

        for row, candidate, trial in study.trials():
            run, status = results.run(trial), results.status(candidate, trial)
            if run.record and trial.name not in self._finished:
                if trial.name not in self._children:
                    self._children[trial.name] = self._child(results, row, candidate, trial)
                is_over = ended or status in ("finished", "stopped by ASHA")
                outcome = "FAILED" if status == "failed" else "KILLED"
                self._children[trial.name].sync(is_over, outcome)
                if is_over:
                    self._finished.add(trial.name)

        if ended:
            with explained(self._uri):
                best = self._folder.path / BEST
                for row, winner in results.ranking()[:1]:
                    self._tag({"msda.winner": f"{row.label} {winner}"})
                self._client.set_terminated(self._parent, "FINISHED" if best.exists() else "KILLED")

    def _child(self, results: StudyResults, row: Row, candidate: Candidate, trial: Trial) -> Mirror:
        tags = {"mlflow.parentRunId": self._parent, NAME_TAG: row.describe(candidate, trial)}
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

    def _tag(self, tags: dict[str, str]) -> None:
        entities = [library().entities.RunTag(*each) for each in tags.items()]
        self._client.log_batch(self._parent, tags=entities)


if __name__ == "__main__":
    follow(StudyMirror)
