"""The run folder: its files, its lock, and whether it belongs to the run at hand."""

import json
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msda_dist.errors import InputError
from msda_dist.storage import ownership
from msda_dist.storage.files import check_version, locked, write_json
from msda_dist.storage.links import refuse_links_out
from msda_dist.storage.stored_json import parse_json

FORMAT_VERSION = 1

RECORD = "run.json"
CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
SNAPSHOTS = "snapshots"
MODEL = "model.json"
WEIGHTS = "model.safetensors"
STATISTICS = "statistics.safetensors"
RESULT = "result.json"
FAILURE = "failure.json"
LOG = "log.txt"
TRACE = "trace.json"


def is_read_by_reports(name: str) -> bool:
    """Whether a path within a run or a study is one that reports read: no weights, and no trace."""
    *folders, file = name.split("/")
    return CHECKPOINTS not in folders and file not in (WEIGHTS, STATISTICS, TRACE)


class DifferentRun(Exception):
    """The folder holds progress of a run with another identity."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self.record = record


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def read(self, name: str) -> dict[str, Any] | None:
        """Read one of the JSON files. The result is None if it is absent."""
        try:
            return parse_run_file((self / name).read_bytes(), str(self / name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, fields: Mapping[str, Any]) -> None:
        write_json(self / name, {"format_version": FORMAT_VERSION, **fields})

    def locked(self) -> AbstractContextManager[None]:
        refuse_links_out(self.path, (CHECKPOINTS, SNAPSHOTS, METRICS, TRACE))
        busy = f"Another job is writing to {self.path}. Wait for it, or set another run.dir."
        return locked(self.path, busy)

    def check_usable(self, may_share: bool) -> None:
        """Refuse a folder that holds the user's files, before anything is written in it."""
        if (self / RECORD).exists():
            return
        ours = CONFIG, METRICS, CHECKPOINTS, SNAPSHOTS, MODEL, WEIGHTS, STATISTICS, RESULT, TRACE
        if clashes := [
            name for name in (*ours, FAILURE, "report.html", "figures") if (self / name).exists()
        ]:
            raise InputError(
                f"{self.path} is not a run folder, and a run would overwrite its {clashes[0]}. "
                "Set run.dir to a new folder."
            )
        if not may_share and (others := ownership.foreign_files(self.path)):
            raise InputError(
                f"{self.path} is not a run folder, and has other files, such as {others[0]}. Set "
                "run.dir to a new folder, or set run.shares_folder=true."
            )

    def claim(
        self,
        config: Mapping[str, Any],
        identity: Mapping[str, Any],
        steps: int,
        initial: Mapping[str, Any],
    ) -> None:
        """Start a run here, or confirm that the run here has the same `identity`.

        An identity is all that can change the result, by dotted key. `config` is recorded anew at
        every start. The fields in `initial` never change once the run has made progress.
        """
        record = self.read(RECORD)
        if record and changed_keys(record["identity"], identity):
            if self.has_progress():
                raise DifferentRun(record)
            record = None
        if not (self / RESULT).exists():
            run_id = record["id"] if record else uuid.uuid4().hex
            fields = {"id": run_id, "steps": steps, "identity": identity, "config": config}
            kept = record if record and self.has_progress() else initial
            self.write(RECORD, fields | {k: v for k, v in kept.items() if k not in fields})

    def started_run(self) -> dict[str, Any] | None:
        """The content of `run.json`, if the run has made progress."""
        return self.read(RECORD) if self.has_progress() else None

    def has_progress(self) -> bool:
        """Whether there is work to protect. A run that failed before its first step has none."""
        logged = (self / METRICS).exists() and (self / METRICS).stat().st_size > 0
        return logged or any((self / CHECKPOINTS).glob("step-*")) or (self / RESULT).exists()


def parse_run_file(content: bytes, where: str) -> dict[str, Any]:
    try:
        stored = parse_json(content, where)
        check_version(stored["format_version"], FORMAT_VERSION, where)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{where} is damaged, or is not ours. Restore it, or use another run folder."
        ) from None
    return stored


def title(record: Mapping[str, Any]) -> str:
    config = record["config"]
    return f"{config['run.name'] or record['identity']['method.name']} to {config['data.target']}"


def changed_keys(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """The keys that differ. If the method differs so do its options, so only it is listed."""
    keys = [key for key in sorted({*stored, *given}) if stored.get(key) != given.get(key)]
    return ["method.name"] if "method.name" in keys else keys


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}: was {json.dumps(stored.get(key))}, is now {json.dumps(given.get(key))}"
        for key in changed_keys(stored, given)
    ]
