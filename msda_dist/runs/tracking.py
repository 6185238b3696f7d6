"""Starting and ending the process that mirrors a run folder to MLflow.

Training only ever writes files. However slow or broken MLflow is, it costs a bounded wait at exit.
"""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.runs.child_python import python_module
from msda_dist.runs.settings import TrackingSettings
from msda_dist.storage import urls

NOT_INSTALLED = "MLflow is not installed. It comes with this package's `tracking` extra."

_EMBEDDED = Path("runs/mlflow.db")
_SERVER_WAIT, _EMBEDDED_WAIT = 7, 60


def tracking_uri(settings: TrackingSettings) -> str:
    uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_EMBEDDED}"
    if uri.startswith("sqlite:///"):
        return f"sqlite:///{Path(uri.removeprefix('sqlite:///')).absolute()}"
    if uri.startswith("file:") or not (urls.is_url(uri) or uri.startswith("databricks")):
        raise InputError(
            f"MLflow cannot keep runs in '{uri}'. Set tracking.uri or MLFLOW_TRACKING_URI to a "
            "server, such as http://host:5000, or a database, such as sqlite:///runs/mlflow.db."
        )
    return uri


def how_to_open(uri: str) -> str:
    if uri.startswith("http"):
        return f"MLflow: open {urls.public(uri)}"
    return f"MLflow: mlflow ui --backend-store-uri {shlex.quote(urls.public(uri))}"


@contextmanager
def mirroring(
    folder: Path,
    settings: TrackingSettings,
    say: Callable[[str], None],
    module: str = "msda_dist.runs.mlflow_mirror",
) -> Iterator[None]:
    """Have a process of `module` mirror `folder` while the block runs, then `say` how to see it."""
    if not settings.enabled or find_spec("mlflow") is None:
        yield
        if settings.enabled:
            say(NOT_INSTALLED)
        return
    uri = tracking_uri(settings)
    command, environment = python_module(module)
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        # A launcher's signals must not reach the mirror, so that it can record how the run ends.
        start_new_session=True,
    )
    assert process.stdin
    # The URI goes through the pipe, because it may hold a password and arguments are public.
    print(json.dumps({"folder": str(folder), "uri": uri}), file=process.stdin, flush=True)
    try:
        yield
    except BaseException:
        _finish(process, uri)
        raise
    if problem := _finish(process, uri):
        upload = f"msda upload {shlex.quote(str(folder))}"
        upload += f" --uri {shlex.quote(urls.public(uri))}" if settings.uri else ""
        say(f"MLflow did not get the whole run ({problem}). Send it later with: {upload}")
    else:
        say(how_to_open(uri))


def _finish(process: subprocess.Popen[str], uri: str) -> str | None:
    """Tell the process to send the rest and wait for it. Return what went wrong, if anything."""
    wait = _EMBEDDED_WAIT if uri.startswith("sqlite:") else _SERVER_WAIT
    with suppress(subprocess.TimeoutExpired):
        report, _ = process.communicate("end\n", timeout=wait)
        return (report.strip().splitlines() or ["it stopped"])[-1] if process.returncode else None
    process.kill()
    process.communicate()
    return f"no answer within {wait} s"
