"""Where a job keeps its run: the local folder, the bucket behind it if any, and MLflow.

Only rank 0 calls these methods, so only its machine needs the folder.
"""

import hashlib
import json
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msda_dist.config.resolving import as_recipe
from msda_dist.config.schema import Config
from msda_dist.errors import InputError
from msda_dist.job import failure_reports
from msda_dist.job.branching import Parent, how_to_branch
from msda_dist.job.model_files import describe_checkpoints
from msda_dist.job.preparation import Prepared
from msda_dist.runs import checkpoints, method_source, metrics, provenance
from msda_dist.runs.display import Display
from msda_dist.runs.folder import (
    CHECKPOINTS,
    CONFIG,
    FAILURE,
    LOG,
    METRICS,
    RESULT,
    DifferentRun,
    RunFolder,
    changed_keys,
    differences,
)
from msda_dist.runs.method_source import METHOD_SOURCE
from msda_dist.runs.stored_model import Trained
from msda_dist.runs.sync import Bucket
from msda_dist.runs.tracking import mirroring
from msda_dist.storage import urls
from msda_dist.storage.copies import shown
from msda_dist.storage.files import detach, write_bytes
from msda_dist.storage.remote import Remote, TransferFailed

RUNS = Path("runs")
SHARDS_OF = "shards of "
"""In an identity, the start of the key of a domain's fingerprint."""


class RunStorage:
    def __init__(
        self,
        prepared: Prepared,
        display: Display,
        exits: ExitStack,
        parent: Parent | None = None,
        on_end: Callable[[Path], None] | None = None,
    ) -> None:
        """A branch that has not begun has a `parent`."""
        self._parent, self._on_end = parent, on_end
        self._config, self._identity = prepared.config, prepared.identity
        self._prepared, self._display, self._exits = prepared, display, exits
        place = prepared.config.run.dir
        self.folder = RunFolder(named_folder(place) if place else default_folder(prepared.identity))
        self._bucket: Bucket | None = None
        self._is_mirrored = False

    def __str__(self) -> str:
        return shown(self._config.run.dir or self.folder.path)

    def open(self) -> dict[str, Any] | None:
        """Lock the folder and claim it for this run. Return the result, if the run has finished."""
        config = self._config
        if config.run.dir and urls.is_url(config.run.dir):
            self._bucket = Bucket(Remote(config.run.dir, config.storage), self.folder)
        self.folder.check_usable(config.run.shares_folder or bool(self._bucket))
        self._exits.enter_context(self.folder.locked())
        if self._bucket:
            self._bucket.pull()
        if source := config.method_class.source:  # A run keeps its copy while only comments change.
            source = method_source.as_begun(source, self.folder)
            self._identity = self._identity | method_source.identity(source)
        self._claim()
        if (result := self.folder.read(RESULT)) is None:
            write_bytes(self.folder / CONFIG, as_recipe(config).encode())
            (self.folder / FAILURE).unlink(missing_ok=True)
            self._display.keep_log(self.folder / LOG)
            failure_reports.note_run(self.folder.path)
            if source:
                method_source.keep(self.folder, source, config.method.name)
        if self._bucket:
            self._bucket.take_over()
            self._bucket.push()
        return result

    def _claim(self) -> None:
        prepared, config = self._prepared, self._config
        model = Trained(
            prepared.splits.classes, prepared.method.architecture_, prepared.method.name
        )
        initial: dict[str, Any] = {"model": model.to_json()}
        if not self.folder.has_progress():  # Only then is any of this stored.
            initial |= describe_checkpoints(prepared) | provenance.at_start(prepared.splits)
        if self._parent:
            initial["parent"] = self._parent.to_json()
        if prepared.asked != prepared.identity:
            initial["asked"] = prepared.asked
        try:
            self.folder.claim(config.public(), self._identity, prepared.steps, initial)
        except DifferentRun as other:
            raise InputError(self._refusal(other.record)) from None

    def _refusal(self, record: Mapping[str, Any]) -> str:
        omitted = self._config.before_added()
        stored, given = omitted | record["identity"], omitted | self._identity
        changes = "".join(f"  {line}\n" for line in differences(stored, given))
        text = (
            f"{self.folder.path} holds a different run:\n{changes}"
            "Undo the change to continue that run, or set another run.dir."
        )
        keys = changed_keys(stored, given)
        # The stored config cannot bring back other data, or a method's earlier source.
        if any(not key.startswith((METHOD_SOURCE, SHARDS_OF)) for key in keys):
            is_same_data = not any(key.startswith(SHARDS_OF) for key in keys)
            text += " " + how_to_continue(self.folder, record, self._config, is_same_data)
        place, classes = (
            self._config.run.dir or str(self.folder.path),
            self._prepared.splits.classes,
        )
        return f"{text}\n{how_to_branch(place, self._config, self._identity, classes)}"

    def resume(self) -> checkpoints.Checkpoint | None:
        """Load the latest intact checkpoint, cut the log back to it, and start the mirror."""
        checkpoint = checkpoints.load_latest(self.folder / CHECKPOINTS, self._display.warn)
        detach(self.folder / METRICS)
        metrics.rewind(self.folder / METRICS, checkpoint.step if checkpoint else 0)
        self._start_mirror()
        return checkpoint

    def _start_mirror(self) -> None:
        if not self._is_mirrored:
            self._is_mirrored, tracking = True, self._config.tracking
            self._exits.enter_context(mirroring(self.folder.path, tracking, self._display.say))

    def push(self) -> None:
        if self._bucket:
            self._bucket.push()

    def end(self) -> None:
        """Call this once the folder has its result or its failure."""
        self._start_mirror()  # A run may have failed before its first step.
        if self._on_end:
            self._on_end(self.folder.path)
        self.push()

    def try_push(self) -> None:
        """A bucket that is down is no reason to stop training. The next push catches up."""
        try:
            self.push()
        except TransferFailed as failure:
            self._display.warn(f"{failure} The checkpoint is safe on this machine's disk.")


def how_to_continue(
    folder: RunFolder, record: Mapping[str, Any], given: Config, is_same_data: bool
) -> str:
    """A sentence with the command that continues a stored run, which `given` does not match."""
    values = given.public()
    words = [str(folder / CONFIG), f"run.dir={values['run.dir'] or folder.path}"]
    if is_same_data and values["data.root"] != record["config"]["data.root"]:
        words.append(f"data.root={values['data.root']}")
    return f"This command continues it as it began:\n  msda train {shlex.join(words)}"


def named_folder(place: str) -> Path:
    """The local folder for `run.dir`: that folder itself, or the working folder of a bucket."""
    if not urls.is_url(place):
        return Path(place)
    source = urls.public(place).rstrip("/")
    return _under_runs(source.rpartition("/")[2], source)


def default_folder(identity: Mapping[str, Any]) -> Path:
    name = f"{identity['method.name']}-{identity['data.target']}"
    return _under_runs(name, json.dumps(settings_in(identity), sort_keys=True))


def settings_in(identity: Mapping[str, Any]) -> dict[str, Any]:
    """An identity without the method's source, so an edited method finds its run and is refused."""
    return {key: value for key, value in identity.items() if key != METHOD_SOURCE}


def _under_runs(name: str, source: str) -> Path:
    safe = re.sub(r"[^\w-]+", "_", name)[:60]
    return (RUNS / f"{safe}-{hashlib.sha256(source.encode()).hexdigest()[:8]}").resolve()
