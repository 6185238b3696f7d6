"""Copying a study to MLflow, as a parent run with its trials as children."""

import re
from pathlib import Path
from typing import Any

from msda_dist.runs import mlflow_record
from msda_dist.runs.folder import LOG
from msda_dist.runs.mlflow_client import (
    MAX_TAG_LENGTH,
    connect,
    experiment_page,
    explained,
    find_or_create,
    send_files,
    set_tags,
)
from msda_dist.runs.mlflow_mirror import Mirror
from msda_dist.runs.mlflow_record import FAULT_TAG, NAME_TAG, NOTE_TAG, STATUS_TAG, Ending, escaped
from msda_dist.runs.tracking import follow
from msda_dist.studies import mlflow_views
from msda_dist.studies.folder import BEST, STUDY, Candidate, Row, StudyFolder, Trial
from msda_dist.studies.outcome import faults_in_words, winner_in_words
from msda_dist.studies.results import StudyResults

_SECONDS_BEFORE_MLFLOW = 30
"""MLflow's start takes a core for seconds, which Ray and the first trials need more."""
_PARENT_TAG = "mlflow.parentRunId"
_TABLE = "table.md"
_FILES = BEST, STUDY, "report.html", _TABLE, "table.tex", "table.csv", "tables/*", "figures/*"
_MAX_LINKS = 12


class StudyMirror:
    def __init__(self, path: Path, uri: str, experiment: str | None = None) -> None:
        self._folder, self._uri, self._experiment = StudyFolder(path), uri, experiment
        self._client: Any = None
        self.run: Any = None
        """The parent run."""
        self._children: dict[str, Mirror] = {}
        self._finished: set[str] = set()
        self._sent: dict[str, str] = {}
        """The status of each trial that has ended without a result, and may yet go on."""

    def sync(self, ended: bool) -> None:
        study = self._folder.read()
        assert study
        results = StudyResults(self._folder, study)
        if not self.run:
            with explained(self._uri):
                self._open(results, ended)
        for row, candidate, trial in study.trials():
            if trial.name not in self._finished:
                self._sync_trial(results, row, candidate, trial, ended)
        if ended:
            with explained(self._uri):
                self._close(results)

    def _open(self, results: StudyResults, ended: bool) -> None:
        study = results.study
        client, experiment = connect(self._uri, self._experiment or study.experiment)
        records = [r for _, _, trial in study.trials() if (r := results.run(trial).record)]
        started = min(
            (record["started"] for record in records if "started" in record), default=None
        )
        self._client, parent = client, find_or_create(client, experiment, study.id, {}, started)
        view = mlflow_views.saved_view(study, parent, _plotted_metrics(results))
        client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{study.id}", view)
        name = study.name + (" (oracle selection)" if study.select == "oracle" else "")
        tags = {NAME_TAG: name, "msda.selection": study.select}
        if not ended:
            tags |= {STATUS_TAG: "running", NOTE_TAG: self._paragraphs(results, parent, [])}
            client.update_run(parent.info.run_id, status="RUNNING")
        set_tags(client, parent.info.run_id, tags, parent.data.tags)
        self.run = parent

    def _close(self, results: StudyResults) -> None:
        client, run_id, study = self._client, self.run.info.run_id, results.study
        known, ranking = client.get_run(run_id).data, results.ranking()
        status, in_mlflow = _ending(results, (self._folder.path / BEST).exists())
        runs = [results.run(trial) for _, _, trial in study.trials()]
        tags = mlflow_record.origin_tags(next((run.record for run in runs if run.record), {}))
        tags |= {
            STATUS_TAG: status,
            "msda.winner": f"{ranking[0].row.label} {ranking[0].candidate}".strip()
            if ranking
            else "",
            NOTE_TAG: self._paragraphs(results, self.run, self._outcome(results)),
        }
        set_tags(client, run_id, tags, known.tags)
        rules = {results.among_methods: results.among_methods, "oracle": "target_accuracy"}
        for rule, name in rules.items() if ranking else ():
            score = results.score(ranking[0].candidate, rule)
            if score is not None and known.metrics.get(f"winner/{name}") != score:
                client.log_metric(run_id, f"winner/{name}", score)
        ended = max((mlflow_record.ended_at(run) or 0 for run in runs), default=0)
        client.set_terminated(run_id, in_mlflow, int(ended * 1000) or None)
        send_files(
            client, run_id, self._folder.path, mlflow_record.files(self._folder.path, _FILES)
        )

    def _outcome(self, results: StudyResults) -> list[str]:
        """The winner with links to its trials, and then the table."""
        lines = [escaped(" ".join(winner_in_words(results)))]
        for _, winner in results.ranking()[:1]:
            links = [
                f"[{escaped(trial.target)}, seed {trial.seed}]({mlflow_record.page_of(child.run)})"
                for trial in winner.trials[:_MAX_LINKS]
                if (child := self._children.get(trial.name))
            ]
            lines += [f"Its trials: {'; '.join(links)}."] if links else []
        for path in mlflow_record.files(self._folder.path, [_TABLE]):
            lines += re.sub(r"  +", " ", path.read_text("utf-8", "replace")).strip().split("\n\n")
        return [*lines, *map(escaped, faults_in_words(results))]

    def _paragraphs(self, results: StudyResults, parent: Any, outcome: list[str]) -> str:
        """The parent's description: as many paragraphs as MLflow takes."""
        page = experiment_page(parent.info.experiment_id)
        chart = f"{page}&viewStateShareKey={results.study.id}&compareRunsMode=CHART"
        link = f"[Parallel coordinates of every swept key]({chart})"
        paragraphs = [link, *outcome]  # MLflow folds away all but the first lines.
        if not any(results.rule_in_words[:30] in paragraph for paragraph in outcome):
            paragraphs.append(escaped(results.rule_in_words))
        while len(text := "\n\n".join(paragraphs)) > MAX_TAG_LENGTH and len(paragraphs) > 3:
            paragraphs[-2:] = ["The rest is under Artifacts."]
        return text

    def _sync_trial(
        self, results: StudyResults, row: Row, candidate: Candidate, trial: Trial, ended: bool
    ) -> None:
        study, run, fault = results.study, results.run(trial), results.fault(trial)
        status = results.status(candidate, trial)
        if self._sent.get(trial.name) == status:
            return
        name = mlflow_views.trial_name(study, row, candidate, trial)
        tags = {_PARENT_TAG: self.run.info.run_id, NAME_TAG: name}
        is_over = ended or status not in ("unfinished", "not started")
        if run.record:
            if trial.name not in self._children:
                axes = mlflow_views.parameters(study, row, trial, run.record["config"])
                headline = "target/accuracy" if study.labelled else "result/infomax"
                experiment = self._experiment or study.experiment
                mirror = Mirror(run.folder, self._uri, experiment, tags, axes, headline)
                self._children[trial.name] = mirror
            self._children[trial.name].sync(is_over, Ending(status, fault))
            self._sent[trial.name] = status if is_over else ""
            if run.result:
                self._finished.add(trial.name)
        elif fault and ended:  # The trial failed before it had a run folder to mirror.
            tags |= {
                NAME_TAG: f"[{fault.kind}] {name}",
                STATUS_TAG: status,
                FAULT_TAG: fault.reason,
            }
            identity, experiment = f"{study.id}-{trial.name}", self.run.info.experiment_id
            with explained(self._uri):
                run_id = find_or_create(self._client, experiment, identity, tags, None).info.run_id
                self._client.set_terminated(run_id, "FAILED")
                log = mlflow_record.files(run.folder.path, [LOG])
                send_files(self._client, run_id, run.folder.path, log)


def _plotted_metrics(results: StudyResults) -> list[str]:
    """The last one colours the lines. EnsV and the oracle are no scores of a single run."""
    rule = results.among_methods
    score = "result/infomax" if rule in ("ensv", "oracle") else f"result/{rule}"
    return [score, "target/accuracy"] if results.study.labelled else [score]


def _ending(results: StudyResults, has_best: bool) -> tuple[str, str]:
    """The study's status in our words, and in MLflow's."""
    trials = list(results.study.trials())
    if has_best:
        return "finished", "FINISHED"
    # A trial that fails ends its candidate's others, so those do not count as still to run.
    sound = (c for _, c, _ in trials if not any(map(results.fault, c.trials)))
    if any(results.status(c, t) in ("unfinished", "not started") for c in sound for t in c.trials):
        return "stopped", "KILLED"
    has_results = any(results.run(trial).result for _, _, trial in trials)
    return ("no winner", "FINISHED") if has_results else ("failed", "FAILED")


if __name__ == "__main__":
    follow(StudyMirror, _SECONDS_BEFORE_MLFLOW)
