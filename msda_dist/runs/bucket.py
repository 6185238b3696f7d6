"""Keeping a run folder in a bucket, so that a machine with an empty disk can continue the run."""

import json
import shutil
import uuid
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from msda_dist.errors import InputError, RunStopped
from msda_dist.runs import checkpoints
from msda_dist.runs.folder import CHECKPOINTS, RECORD, RESULT, RunFolder
from msda_dist.storage.files import replacing
from msda_dist.storage.remote import Remote

_OWNER = "owner.json"


class Bucket:
    """A bucket has no lock that dies with its holder, so the latest job to start takes it over.

    The job that it displaced finds out before its next upload, and stops.
    """

    def __init__(self, remote: Remote, folder: RunFolder) -> None:
        remote.check_writable("run.dir")
        self.remote, self._folder = remote, folder
        self._token = json.dumps({"format_version": 1, "job": uuid.uuid4().hex}).encode()
        self._sent: dict[str, tuple[int, int]] = {}

    def pull(self) -> None:
        """Make the working folder at least as new as the bucket."""
        names = [name for name in self.remote.names() if _is_safe(name) and name != _OWNER]
        if RECORD not in names:
            if names:
                raise InputError(f"{self.remote} holds files but no run. Set another run.dir.")
            return
        local = self._folder.read(RECORD)
        if local and local["id"] != json.loads(self.remote.read(RECORD))["id"]:
            raise InputError(
                f"{self._folder.path} is the working folder of {self.remote}, but holds another "
                "run. Move it away."
            )
        whole = _whole_checkpoints(names)
        local_steps = checkpoints.stored(self._folder / CHECKPOINTS)
        behind = max(whole, default=0) > max(local_steps, default=0)
        if local and not behind and (RESULT not in names or (self._folder / RESULT).exists()):
            return
        for name in sorted(names, key=_rank):
            if not name.startswith(CHECKPOINTS + "/"):
                self._fetch(name, self._folder / name)
        for step, prefix in whole.items():
            if step not in local_steps and RESULT not in names:
                scratch = self._folder / CHECKPOINTS / ".partial"
                shutil.rmtree(scratch, ignore_errors=True)
                for file in (checkpoints.TENSORS, checkpoints.MARKER):
                    self._fetch(f"{prefix}/{file}", scratch / file)
                scratch.rename(self._folder / prefix)
        self._sent = {name: state for name, state in self._local().items() if name in names}

    def take_over(self) -> None:
        self.remote.write(_OWNER, self._token)

    def push(self) -> None:
        """A checkpoint's marker follows its tensors and the log, and the result comes last."""
        self._check_owner()
        local = self._local()
        for name in sorted(local, key=_rank):
            if self._sent.get(name) != local[name]:
                if _rank(name) > 1:
                    self._check_owner()
                self.remote.upload(name, self._folder / name)
                self._sent[name] = local[name]
        if _whole_checkpoints(list(local)):  # A finished run's are not fetched, and must stay.
            for name in sorted(self.remote.names(), key=_rank, reverse=True):
                if name.startswith(CHECKPOINTS + "/") and name not in local:
                    self.remote.remove(name)

    def _check_owner(self) -> None:
        try:
            is_ours = self.remote.read(_OWNER) == self._token
        except FileNotFoundError:
            is_ours = False
        if not is_ours:
            raise RunStopped(
                f"Another job has taken over {self.remote}, so this one stops. Give each job its "
                "own run.dir."
            )

    def _local(self) -> dict[str, tuple[int, int]]:
        files = {}
        for path in self._folder.path.rglob("*"):
            name = path.relative_to(self._folder.path).as_posix()
            if _is_safe(name) and path.is_file():
                files[name] = path.stat().st_size, path.stat().st_mtime_ns
        return files

    def _fetch(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            self.remote.download(name, scratch)


def begun_run(remote: Remote) -> dict[str, Any] | None:
    """The record of the run in a bucket, if it has made progress."""
    remote.check_writable("run.dir")
    names = remote.names()
    if RECORD in names and (RESULT in names or _whole_checkpoints(names)):
        with suppress(ValueError):  # Fetching the run will name the damaged file.
            return json.loads(remote.read(RECORD))
    return None


def _whole_checkpoints(names: list[str]) -> dict[int, str]:
    folders = [
        path.parent.name
        for path in map(PurePosixPath, names)
        if path.name == checkpoints.MARKER and str(path.with_name(checkpoints.TENSORS)) in names
    ]
    return {
        step: f"{CHECKPOINTS}/{name}" for step, name in checkpoints.steps_among(folders).items()
    }


def _rank(name: str) -> int:
    return {RECORD: 0, checkpoints.MARKER: 2, RESULT: 3}.get(PurePosixPath(name).name, 1)


def _is_safe(name: str) -> bool:
    """Not a lock or a scratch file, and not a way out of the folder."""
    return all(part and not part.startswith(".") for part in name.split("/"))
