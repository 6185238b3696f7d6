"""The process that mirrors a folder to MLflow: starting it, its loop, and ending it.

Training only ever writes files. However slow or broken MLflow is, it costs a bounded wait at exit.
"""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from msda_dist.errors import Failure, InputError
from msda_dist.runs.child_python import python_module
from msda_dist.runs.mlflow_client import experiment_page, explained, library
from msda_dist.runs.settings import TrackingSettings
from msda_dist.storage import urls

NOT_INSTALLED = "MLflow is not installed. It comes with this package's `tracking` extra."

_EMBEDDED = Path("runs/mlflow.db")
_LOCAL_UI = "http://127.0.0.1:5000"
_SECONDS_TO_ANSWER, _SECONDS_TO_FINISH = 7, 60
_SECONDS_BETWEEN_SYNCS = 5
_ORPHAN_SECONDS = 10
_ANSWERS = "The store answers."
"""The mirror prints this at the end, and so earns the time to send its files."""


class Syncing(Protocol):
    run: Any
    """The MLflow run, once `sync` has found or made it."""

    def sync(self, ended: bool) -> None: ...


def is_tracked(settings: TrackingSettings) -> bool:
    return settings.enabled and find_spec("mlflow") is not None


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


def how_to_open(uri: str, experiment_id: str) -> str:
    page, place = experiment_page(experiment_id), urls.public(uri)
    if uri.startswith("http"):
        return f"MLflow: open {place.rstrip('/')}/{page}"
    return (
        f"To browse the runs, start MLflow as below, and open {_LOCAL_UI}/{page}\n"
        f"MLflow: mlflow ui --backend-store-uri {shlex.quote(place)}"
    )


@contextmanager
def mirroring(
    folder: Path,
    settings: TrackingSettings,
    say: Callable[[str], None],
    module: str = "msda_dist.runs.mlflow_mirror",
) -> Iterator[None]:
    """Have a process of `module` mirror `folder` while the block runs, then `say` how to see it."""
    if not is_tracked(settings):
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
    is_sent, said = _finish(process, uri)
    if not is_sent:
        upload = f"msda upload {shlex.quote(str(folder))}"
        upload += f" --uri {shlex.quote(urls.public(uri))}" if settings.uri else ""
        say(f"MLflow did not get the whole run ({said}). Send it later with: {upload}")
    else:
        say(how_to_open(uri, said))


def _finish(process: subprocess.Popen[str], uri: str) -> tuple[bool, str]:
    """Tell the process to send the rest, and wait for it.

    Returns whether it has, and then the experiment's id or else what went wrong.
    """
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        print("end", file=process.stdin, flush=True)
    wait = _SECONDS_TO_FINISH if uri.startswith("sqlite:") else _SECONDS_TO_ANSWER
    if select.select([process.stdout], [], [], wait)[0]:
        wait = _SECONDS_TO_FINISH
        with suppress(subprocess.TimeoutExpired):
            report, _ = process.communicate(timeout=wait)
            lines = [line for line in report.strip().splitlines() if line != _ANSWERS]
            return not process.returncode, (lines or ["it stopped"])[-1]
    process.kill()
    process.communicate()
    return False, f"no answer within {wait} s"


def follow(mirror_of: Callable[[Path, str], Syncing], delay: float = 0) -> None:
    """The mirror's loop: sync until the trainer writes a line, or dies and so closes the pipe.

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
        if not request["uri"].startswith("sqlite:"):
            with explained(request["uri"]):
                library().MlflowClient(request["uri"]).search_experiments(max_results=1)
        print(_ANSWERS, flush=True)
        mirror.sync(ended=True)
    except Failure as failure:
        print(failure, flush=True)
        os._exit(1)
    print(mirror.run.info.experiment_id, flush=True)
    os._exit(0)
