"""The one place that imports MLflow, and the requests that runs, studies and models share."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock

from msda_dist.errors import Failure, first_line
from msda_dist.storage import urls

MAX_PARAMETERS, MAX_TAG_LENGTH = 100, 8000
"""MLflow takes at most this many parameters or tags in one request, and so long a tag."""

_IDENTITY_TAG, _FILES_TAG = "msda.run_id", "msda.artifacts"
_OPENS_ON_TRAINING_RUNS = {"mlflow.experimentKind": "custom_model_development"}
"""Without it, MLflow opens an experiment on its pages for language models."""
AS_TRAINING = "workflowType=machine_learning"
"""A link needs this too, since a browser's own setting outranks that tag from MLflow 3.18 on."""


def library() -> Any:
    # With MLflow's defaults, a server that is down blocks a process for four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # It has any password.
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return mlflow


def experiment_page(experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?{AS_TRAINING}"


def connect(uri: str, experiment: str) -> tuple[Any, str]:
    """A client, and the experiment's id. An embedded store keeps its artifacts beside it."""
    artifacts = None
    if uri.startswith("sqlite:///"):
        path = Path(uri.removeprefix("sqlite:///"))
        _create_store(path)
        artifacts = (path.parent / "mlflow-artifacts").as_uri()
    client = library().MlflowClient(uri, uri)
    if (found := client.get_experiment_by_name(experiment)) is None:
        try:
            return client, client.create_experiment(experiment, artifacts, _OPENS_ON_TRAINING_RUNS)
        except Exception:  # Another job may have created it meanwhile.
            if (found := client.get_experiment_by_name(experiment)) is None:
                raise
    if found.lifecycle_stage == "deleted":
        raise Failure(f"The experiment '{experiment}' is deleted: restore it, or name another")
    for name in _OPENS_ON_TRAINING_RUNS.keys() - found.tags.keys():
        with suppress(Exception):  # A user may have the right to add runs, and no other.
            client.set_experiment_tag(found.experiment_id, name, _OPENS_ON_TRAINING_RUNS[name])
    return client, found.experiment_id


def _create_store(path: Path) -> None:
    """Create the store atomically: two creators at once, or a kill, would break it for good."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
                library().MlflowClient(f"sqlite:///{scratch}/new.db").search_experiments()
                Path(scratch, "new.db").rename(path)


@contextmanager
def explained(uri: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        raise Failure(urls.scrub(first_line(error), uri)) from None


def find_or_create(
    client: Any, experiment: str, identity: str, tags: Mapping[str, str], started: float | None
) -> Any:
    """The MLflow run of the run or study whose id is `identity`."""
    if found := _find(client, [experiment], identity):
        return found
    milliseconds = int(started * 1000) if started else None
    return client.create_run(experiment, milliseconds, {_IDENTITY_TAG: identity, **tags})


def find_anywhere(client: Any, identity: str) -> Any | None:
    """The same in any experiment, if it is there."""
    return _find(client, [each.experiment_id for each in client.search_experiments()], identity)


def _find(client: Any, experiments: list[str], identity: str) -> Any | None:
    found = client.search_runs(experiments, f"tags.`{_IDENTITY_TAG}` = '{identity}'", max_results=1)
    return found[0] if found else None


def set_tags(client: Any, run_id: str, tags: Mapping[str, str], known: Mapping[str, str]) -> None:
    """Send those that differ from the `known` ones. An empty text removes a tag."""
    changed = {name: text[:MAX_TAG_LENGTH] for name, text in tags.items() if text}
    entities = (library().entities.RunTag(n, t) for n, t in changed.items() if known.get(n) != t)
    while chunk := list(islice(entities, MAX_PARAMETERS)):
        client.log_batch(run_id, tags=chunk)
    for name in (tags.keys() - changed.keys()) & known.keys():
        client.delete_tag(run_id, name)


def send_files(client: Any, run_id: str, folder: Path, paths: Sequence[Path]) -> None:
    """Make these files of `folder` the run's artifacts, unless they are already."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path.name) + path.read_bytes())
    if client.get_run(run_id).data.tags.get(_FILES_TAG) != digest.hexdigest()[:16]:
        for path in paths:
            below = None if path.parent == folder else path.parent.name
            client.log_artifact(run_id, str(path), below)
        client.set_tag(run_id, _FILES_TAG, digest.hexdigest()[:16])
