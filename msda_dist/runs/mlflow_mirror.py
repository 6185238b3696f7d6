"""Copying a run folder to MLflow. A copy can be repeated at any time, and logs no step twice."""

import math
import time
from collections.abc import Mapping
from itertools import islice
from typing import Any

from filelock import FileLock

from msda_dist.errors import Failure, InputError
from msda_dist.runs import metrics, mlflow_record
from msda_dist.runs.folder import METRICS, RECORD, RunFolder, title
from msda_dist.runs.health import find_fault
from msda_dist.runs.mlflow_client import (
    MAX_PARAMETERS,
    connect,
    explained,
    find_anywhere,
    find_or_create,
    library,
    send_files,
    set_tags,
)
from msda_dist.runs.mlflow_record import FAULT_TAG, NAME_TAG, NOTE_TAG, STATUS_TAG, Ending
from msda_dist.runs.reader import RunReader
from msda_dist.runs.tracking import follow
from msda_dist.storage.files import detach

_MAX_METRICS = 1000
"""MLflow takes at most this many in one request."""
_SCORES = ("target", "validation", "peak_memory_gb")
_SYSTEM = ("host/", "gpu/", "data_wait_share")
"""With the prefix `system/`, MLflow shows these under System metrics."""


class Mirror:
    def __init__(
        self,
        folder: RunFolder,
        uri: str,
        experiment: str | None = None,
        tags: Mapping[str, str] | None = None,
        parameters: Mapping[str, Any] | None = None,
        headline: str | None = None,
    ) -> None:
        """`tags` and `parameters` are added to those of the run.

        MLflow plots a run's first metric by default, so `headline` is logged first, as NaN.
        """
        if (record := folder.read(RECORD)) is None:
            raise InputError(f"{folder.path} is not a run folder: it has no {RECORD}.")
        self._folder, self._record, self._uri = folder, record, uri
        self.identity: str = record["id"]
        self.experiment: str = experiment or record["config"]["tracking.experiment"]
        self._tags, self._parameters, self._headline = tags or {}, parameters or {}, headline
        self._client: Any = None
        self.run: Any = None
        """The MLflow run, as it was when this connected."""
        self._run_id, self._is_running = "", False
        self._last_step = self._offset = 0
        """The last step that was sent, and where its line starts."""

    def sync(self, ended: bool, ending: Ending | None = None) -> None:
        """Without an `ending`, the folder says how the run has ended."""
        detach(lock := self._folder / ".mlflow.lock")
        try:
            with explained(self._uri), FileLock(lock):
                if self._client is None:
                    self._connect()
                self._send_steps()
                if ended:
                    self._send_end(ending)
                elif not self._is_running:
                    self._send_start()
        except Failure:
            self._client = None  # A failed request may still have arrived, so ask again.
            raise

    def _connect(self) -> None:
        client, experiment = connect(self._uri, self.experiment)
        record, entities = self._record, library().entities
        tags = {NAME_TAG: title(record), **mlflow_record.origin_tags(record), **self._tags}
        first_line = next((line for line, _ in metrics.read(self._folder / METRICS)), {})
        started = record.get("started") or first_line.get("time")
        run = find_or_create(client, experiment, self.identity, tags, started)
        self.run, self._run_id = run, run.info.run_id
        # MLflow refuses a changed parameter, and a resume may change those that are harmless.
        config = {**record["config"], **self._parameters}
        new = (entities.Param(k, str(v)) for k, v in config.items() if k not in run.data.params)
        while chunk := list(islice(new, MAX_PARAMETERS)):
            client.log_batch(self._run_id, params=chunk)
        if not (run.inputs and run.inputs.dataset_inputs):
            inputs = [
                entities.DatasetInput(
                    entities.Dataset(**fields), [entities.InputTag("mlflow.data.context", use)]
                )
                for use, fields in mlflow_record.datasets(record)
            ]
            client.log_inputs(self._run_id, inputs)
        if self._headline and not run.data.metrics:
            client.log_batch(self._run_id, metrics=_entries({self._headline: math.nan}, 0, 0))
        self._last_step, self._offset = int(run.data.metrics.get("step", 0)), 0
        self._client = client

    def _send_steps(self) -> None:
        """Send whole lines of the log. Each has a metric `step`, where a later sync goes on."""
        path = self._folder / METRICS
        step_there = next((line["step"] for line, _ in metrics.read(path, self._offset)), None)
        # A resume rewrites the end of the log, which is then read again from its start.
        start = self._offset if step_there == self._last_step else 0
        pending: list[Any] = []
        for line, end in metrics.read(path, start):
            if line["step"] > self._last_step:
                if len(pending) + len(line) > _MAX_METRICS:
                    self._send(pending)
                pending += _entries(line, line["step"], line.pop("time"))
            if line["step"] >= self._last_step:
                self._last_step, self._offset = line["step"], start
            start = end
        self._send(pending)

    def _send_start(self) -> None:
        """A run that goes on after a failure loses the marks of that."""
        if not (run := RunReader(self._folder.path)).result:
            self._client.update_run(self._run_id, status="RUNNING")
            self._describe(run, Ending("running"))
            self._is_running = True
            self._send_files()

    def _send_end(self, ending: Ending | None) -> None:
        """The status goes before the files, which a server may have nowhere to put."""
        run = RunReader(self._folder.path)
        if ending is None:
            fault = find_fault(run)
            ending = Ending(fault.kind if fault else "finished" if run.result else "stopped", fault)
        ended = mlflow_record.ended_at(run) or time.time()
        if result := run.result:
            known = self._client.get_run(self._run_id).data.metrics
            if not any(key.startswith("peak_memory_gb") for key in known):  # Every result has it.
                self._send(_entries(final_metrics(result), result["steps"], ended))
        self._describe(run, ending)
        status = ending.in_mlflow(bool(result))
        self._client.set_terminated(self._run_id, status, int(ended * 1000))
        self._is_running = False
        self._send_files()

    def _describe(self, run: RunReader, ending: Ending) -> None:
        fault, known = ending.fault, self._client.get_run(self._run_id).data.tags
        parent = (branch := self._record.get("parent")) and find_anywhere(
            self._client, branch["id"]
        )
        note = mlflow_record.description(run, fault, parent and mlflow_record.page_of(parent))
        tags = {STATUS_TAG: ending.status, FAULT_TAG: fault.reason if fault else ""}
        tags |= mlflow_record.result_tags(run.result) if run.result else {}
        tags |= self._tags
        if fault and NAME_TAG in self._tags:
            tags[NAME_TAG] = f"[{fault.kind}] {tags[NAME_TAG]}"
        # A description is the user's to edit. Ours changes only with the status.
        if known.get(STATUS_TAG) != ending.status or not known.get(NOTE_TAG):
            tags[NOTE_TAG] = note
        set_tags(self._client, self._run_id, tags, known)

    def _send_files(self) -> None:
        paths = mlflow_record.files(self._folder.path, mlflow_record.RUN_FILES)
        send_files(self._client, self._run_id, self._folder.path, paths)

    def _send(self, entries: list[Any]) -> None:
        if entries:
            self._client.log_batch(self._run_id, metrics=list(entries))
            entries.clear()


def final_metrics(result: Mapping[str, Any]) -> dict[str, float]:
    scores = dict(mlflow_record.leaves({key: result[key] for key in _SCORES}, skip="classes"))
    scores["result/images_per_second"] = result["images_per_second"]
    scores |= {f"result/{name}": value for name, value in result.get("scores", {}).items()}
    return {key: value for key, value in scores.items() if isinstance(value, int | float)}


def _entries(values: Mapping[str, float], step: int, seconds: float) -> list[Any]:
    keys = (f"system/{name}" if name.startswith(_SYSTEM) else name for name in values)
    metric, milliseconds = library().entities.Metric, int(seconds * 1000)
    pairs = zip(map(mlflow_record.safe_key, keys), values.values(), strict=True)
    return [metric(key, value, milliseconds, step) for key, value in pairs]


if __name__ == "__main__":
    follow(lambda path, uri: Mirror(RunFolder(path), uri))
