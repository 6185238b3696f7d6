"""Copying a run folder to MLflow. A copy can be repeated at any time, and logs no step twice."""

import json
import math
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock

from msda_dist.errors import Failure, InputError, first_line
from msda_dist.runs import metrics
from msda_dist.runs.folder import METRICS, RECORD, RESULT, RunFolder, title
from msda_dist.runs.mlflow_client import connect, library
from msda_dist.storage import urls
from msda_dist.storage.files import detach

NAME_TAG = "mlflow.runName"

_SECONDS_BETWEEN_SYNCS = 5
_ORPHAN_SECONDS = 10
_MAX_METRICS, _MAX_PARAMETERS = 1000, 100
"""MLflow takes at most this many in one request."""
_IDENTITY_TAG = "msda.run_id"
_SCORES = ("target", "validation", "peak_memory_gb")


class Syncing(Protocol):
    def sync(self, ended: bool) -> None: ...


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
        self._run_id = ""
        self._last_step = self._offset = 0
        """The last step that was sent, and where its line starts."""

    def sync(self, ended: bool, status: str = "KILLED") -> None:
        """`status` is that of a run that has ended without a result."""
        detach(lock := self._folder / ".mlflow.lock")
        try:
            with explained(self._uri), FileLock(lock):
                if self._client is None:
                    self._connect()
                self._send_steps()
                if ended:
                    self._send_end(status)
        except Failure:
            self._client = None  # A failed request may still have arrived, so ask again.
            raise

    def tag(self, tags: Mapping[str, str]) -> None:
        """Set or replace tags, after a `sync`."""
        with explained(self._uri):
            set_tags(self._client, self._run_id, tags)

    def _connect(self) -> None:
        client, experiment = connect(self._uri, self.experiment)
        config = {**self._record["config"], **self._parameters}
        name = title(self._record)
        run = find_or_create(client, experiment, self._record["id"], {NAME_TAG: name, **self._tags})
        self._run_id = run.info.run_id
        if run.info.status != "FINISHED":
            client.update_run(self._run_id, status="RUNNING")
        # MLflow refuses a changed parameter, and a resume may change those that are harmless.
        param = library().entities.Param
        new = (param(k, str(v)) for k, v in config.items() if k not in run.data.params)
        while chunk := list(islice(new, _MAX_PARAMETERS)):
            client.log_batch(self._run_id, params=chunk)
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

    def _send_end(self, status: str) -> None:
        if (result := self._folder.read(RESULT)) is None:
            self._client.set_terminated(self._run_id, status)
            return
        known = self._client.get_run(self._run_id).data.metrics
        if not any(key.startswith("peak_memory_gb") for key in known):  # Every result has it.
            scores = dict(_leaves({key: result[key] for key in _SCORES}, skip="classes"))
            scores["result/images_per_second"] = result["images_per_second"]
            scores |= {f"result/{name}": v for name, v in result.get("scores", {}).items()}
            numbers = {k: v for k, v in scores.items() if isinstance(v, int | float)}
            self._send(_entries(numbers, result["steps"], (self._folder / RESULT).stat().st_mtime))
        details = {key: result[key] for key in ("engine", "provenance", "oracle", "warnings")}
        details["target_labels"] = result.get("target_labels", 0)
        set_tags(self._client, self._run_id, {_key(k): str(v) for k, v in _leaves(details)})
        self._client.set_terminated(self._run_id, "FINISHED")

    def _send(self, entries: list[Any]) -> None:
        if entries:
            self._client.log_batch(self._run_id, metrics=list(entries))
            entries.clear()


def find_or_create(client: Any, experiment: str, identity: str, tags: Mapping[str, str]) -> Any:
    """The MLflow run of the run or study whose id is `identity`."""
    if found := client.search_runs([experiment], f"tags.`{_IDENTITY_TAG}` = '{identity}'"):
        return found[0]
    return client.create_run(experiment, None, {_IDENTITY_TAG: identity, **tags})


def find_anywhere(client: Any, identity: str) -> Any | None:
    """As `find_or_create`, but in any experiment. Nothing is created."""
    experiments = [each.experiment_id for each in client.search_experiments()]
    found = client.search_runs(experiments, f"tags.`{_IDENTITY_TAG}` = '{identity}'", max_results=1)
    return found[0] if found else None


def set_tags(client: Any, run_id: str, tags: Mapping[str, str]) -> None:
    entities = (library().entities.RunTag(name, text[:5000]) for name, text in tags.items())
    while chunk := list(islice(entities, _MAX_PARAMETERS)):
        client.log_batch(run_id, tags=chunk)


@contextmanager
def explained(uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        raise Failure(urls.scrub(first_line(error), uri)) from None


def _entries(values: Mapping[str, float], step: int, seconds: float) -> list[Any]:
    metric = library().entities.Metric
    return [metric(_key(name), value, int(seconds * 1000), step) for name, value in values.items()]


def _key(name: str) -> str:
    """Domain names may hold what MLflow refuses in a key. Escapes keep different names apart."""
    return re.sub(r"[^\w\- /]", lambda sign: f"_{ord(sign[0]):x}", name)[:250]


def _leaves(tree: Mapping[str, Any], skip: str = "", prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if not isinstance(value, dict):
            yield prefix + name, value
        elif name != skip:
            yield from _leaves(value, skip, f"{prefix}{name}/")


def follow(mirror_of: Callable[[Path, str], Syncing], delay: float = 0) -> None:
    """Sync until the trainer writes a line, or dies and so closes the pipe.

    An embedded store is left alone for the first `delay` seconds, unless the end comes sooner. A
    server is not, because the trainer gives it little time at the end.
    """
    request = json.loads(sys.stdin.readline())
    os.nice(5)
    mirror = mirror_of(Path(request["folder"]), request["uri"])
    ended = threading.Event()

    def wait_for_the_trainer() -> None:
        if not sys.stdin.readline():
            signal.alarm(_ORPHAN_SECONDS)
        ended.set()

    threading.Thread(target=wait_for_the_trainer, daemon=True).start()
    if request["uri"].startswith("sqlite:"):
        ended.wait(delay)
    while not ended.is_set():
        started = time.monotonic()
        with suppress(Failure):
            mirror.sync(ended=False)
        ended.wait(max(_SECONDS_BETWEEN_SYNCS, min(60, time.monotonic() - started)))
    try:
        mirror.sync(ended=True)
    except Failure as failure:
        print(failure, flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    follow(lambda path, uri: Mirror(RunFolder(path), uri))
