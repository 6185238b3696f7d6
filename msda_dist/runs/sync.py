"""Keeping a copy of a run folder elsewhere, so that a machine with an empty disk can continue it.

The copy is in a bucket or, for a trial on a cluster, on the node that runs the study.
"""

import json
import shutil
import uuid
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from msda_dist.errors import InputError, RunStopped
from msda_dist.runs import checkpoints
from msda_dist.runs.folder import CHECKPOINTS, FAILURE, RECORD, RESULT, RunFolder, parse_run_file
from msda_dist.storage.copies import file_states, is_copied
from msda_dist.storage.files import replacing
from msda_dist.storage.links import path_inside
from msda_dist.storage.remote import Remote

OWNER = "owner.json"


class RemoteFolder(Protocol):
    """Files are named by their paths within the folder."""

    def names(self) -> list[str]: ...

    def download(self, name: str, to: Path) -> None: ...

    def upload(self, name: str, file: Path) -> None: ...

    def remove(self, name: str) -> None: ...


class FolderSync:
    """Copies files in such an order that an interrupted copy is still a valid run folder."""

    def __init__(self, remote: RemoteFolder, folder: RunFolder) -> None:
        self._remote, self._folder = remote, folder
        self._sent: dict[str, tuple[int, int]] = {}

    def download(self, names: Collection[str]) -> None:
        """Fetch the remote files `names`. A finished run needs none of its checkpoints."""
        for name in sorted(filter(is_copied, names), key=_copy_order):
            if not name.startswith(CHECKPOINTS + "/"):
                self._fetch(name, path_inside(self._folder.path, name))
        local_steps = checkpoints.stored(self._folder / CHECKPOINTS)
        for step, prefix in _whole_checkpoints(names).items():
            if step not in local_steps and RESULT not in names:
                scratch = path_inside(self._folder.path, f"{CHECKPOINTS}/.partial")
                shutil.rmtree(scratch, ignore_errors=True)
                for file in (checkpoints.TENSORS, checkpoints.MARKER):
                    self._fetch(f"{prefix}/{file}", scratch / file)
                scratch.rename(self._folder / prefix)
        local = file_states(self._folder.path)
        self._sent = {name: state for name, state in local.items() if name in names}

    def upload(self) -> Collection[str]:
        """Send the files that have changed, and return the names of all local files."""
        local = file_states(self._folder.path)
        for name in sorted(local, key=_copy_order):
            if self._sent.get(name) != local[name]:
                self._send(name)
                self._sent[name] = local[name]
        return local

    def prune(self, keep: Collection[str], under: str = "") -> None:
        for name in sorted(self._remote.names(), key=_copy_order, reverse=True):
            if name.startswith(under) and name not in keep and is_copied(name):
                self._remote.remove(name)

    def _send(self, name: str) -> None:
        self._remote.upload(name, self._folder / name)

    def _fetch(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            self._remote.download(name, scratch)


class Bucket(FolderSync):
    """A bucket has no lock that dies with its holder, so the latest job to start takes it over.

    The job that it displaced finds out before its next upload, and stops.
    """

    option = "run.dir"
    """The key or flag with which the user names the bucket."""

    def __init__(self, remote: Remote, folder: RunFolder) -> None:
        remote.check_writable(self.option)
        super().__init__(remote, folder)
        self.remote = remote
        self._token = json.dumps({"format_version": 1, "job": uuid.uuid4().hex}).encode()

    def pull(self) -> None:
        """Make the working folder at least as new as the bucket."""
        names = [name for name in self.remote.names() if is_copied(name) and name != OWNER]
        if RECORD not in names:
            if names:
                raise InputError(f"{self.remote} holds files but no run. Set another run.dir.")
            return
        local = self._folder.read(RECORD)
        if local and local["id"] != _record_in(self.remote)["id"]:
            raise InputError(
                f"{self._folder.path} is the working folder of {self.remote}, but holds another "
                "run. Move it away."
            )
        local_step = max(checkpoints.stored(self._folder / CHECKPOINTS), default=0)
        is_behind = max(_whole_checkpoints(names), default=0) > local_step
        if not local or is_behind or (RESULT in names and not (self._folder / RESULT).exists()):
            self.download(names)

    def take_over(self) -> None:
        self.remote.write(OWNER, self._token)
        if not (self._folder / FAILURE).exists():  # It was an earlier start's.
            self.prune((), under=FAILURE)

    def push(self) -> None:
        self._check_owner()
        local = self.upload()
        if _whole_checkpoints(
            local
        ):  # A finished run's checkpoints are not fetched, and must stay.
            self.prune(local, under=CHECKPOINTS + "/")

    def _send(self, name: str) -> None:
        if PurePosixPath(name).name in (checkpoints.MARKER, RESULT):
            self._check_owner()
        super()._send(name)

    def _check_owner(self) -> None:
        try:
            is_ours = self.remote.read(OWNER) == self._token
        except FileNotFoundError:
            is_ours = False
        if not is_ours:
            raise RunStopped(
                f"Another job has taken over {self.remote}, so this one stops. Give each job its "
                f"own {self.option}."
            )


def started_run(remote: Remote) -> dict[str, Any] | None:
    """The record of the run in a bucket, if it has made progress."""
    remote.check_writable("run.dir")
    names = remote.names()
    if RECORD in names and (RESULT in names or _whole_checkpoints(names)):
        return _record_in(remote)
    return None


def _record_in(remote: Remote) -> dict[str, Any]:
    return parse_run_file(remote.read(RECORD), f"{remote}/{RECORD}")


def _whole_checkpoints(names: Collection[str]) -> dict[int, str]:
    """The folders that have both of a checkpoint's files, by step."""
    folders = [
        path.parent.name
        for path in map(PurePosixPath, names)
        if path.name == checkpoints.MARKER and str(path.with_name(checkpoints.TENSORS)) in names
    ]
    return {
        step: f"{CHECKPOINTS}/{name}" for step, name in checkpoints.steps_among(folders).items()
    }


def _copy_order(name: str) -> tuple[bool, ...]:
    """A run's record goes first and its result last.

    A checkpoint follows the log that reaches it, and a JSON file the tensors that it describes.
    """
    *folders, file = name.split("/")
    return file != RECORD, file == RESULT, CHECKPOINTS in folders, file.endswith(".json")
