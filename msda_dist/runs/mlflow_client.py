"""The one place that imports MLflow."""

import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from msda_dist.errors import Failure


def library() -> Any:
    # With MLflow's defaults, a server that is down blocks a process for four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return mlflow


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
            return client, client.create_experiment(experiment, artifacts)
        except Exception:  # Another job may have created it meanwhile.
            if (found := client.get_experiment_by_name(experiment)) is None:
                raise
    if found.lifecycle_stage == "deleted":
        raise Failure(f"The experiment '{experiment}' is deleted: restore it, or name another")
    return client, found.experiment_id


def _create_store(path: Path) -> None:
    """Create the store atomically: two creators at once, or a kill, would break it for good."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
                library().MlflowClient(f"sqlite:///{scratch}/new.db").search_experiments()
                Path(scratch, "new.db").rename(path)
