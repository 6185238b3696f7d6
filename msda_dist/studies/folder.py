"""A study's folder: `study.json`, and a run folder for each trial.

Ray's workers and the MLflow mirror import this module, so it must not import torch.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from msda_dist.errors import InputError
from msda_dist.runs.folder import RESULT, RunFolder
from msda_dist.storage.files import check_version, write_json
from msda_dist.storage.stored_json import parse_json

FORMAT_VERSION = 1

STUDY = "study.json"
DEFAULTS = "defaults.json"
BEST = "best.yaml"
TRIALS = "trials"
TABLES = "tables"
LOG = "log.txt"
FAILURE = "failure.txt"
"""`LOG` and `FAILURE` are in a trial's folder, beside the files of its run."""

Rule = Literal["auto", "source_validation", "infomax", "bnm", "class_ami", "ensv", "oracle"]
Kind = Literal["grid", "sensitivity", "space"]
"""How a row varies its keys: in all combinations, one at a time, or by a search."""


class Trial(BaseModel):
    name: str = Field(pattern=r"^[^/.'\x00]+$")
    """The trial's folder. The name follows from the run's identity, so equal runs are made once."""
    target: str
    seed: int


class Candidate(BaseModel):
    """One setting of a method, to be run on every target with every seed."""

    values: dict[str, Any]
    """The values of the keys that its row varies."""
    trials: list[Trial]
    point: dict[str, float] = {}
    """What a search drew for each key: a number, or an index into a list of choices."""
    rungs: list[float] = []
    """The candidate's score at each of ASHA's rungs that it has reached."""
    stopped: bool = False

    def __str__(self) -> str:
        return ", ".join(f"{key}={as_typed(value)}" for key, value in self.values.items())


class Row(BaseModel):
    """A row of the table: a method or a variant of it, and the candidates to choose among."""

    method: str
    variant: str | None
    kind: Kind
    trains_on_target_labels: bool
    search: str = ""
    """A hash of all that steers the search. Candidates drawn under another hash are not reused."""
    candidates: list[Candidate] = []

    @property
    def label(self) -> str:
        return f"{self.method}: {self.variant}" if self.variant else self.method

    def describe(self, candidate: Candidate, trial: Trial | None = None) -> str:
        where = [f"to {trial.target}", f"seed {trial.seed}"] if trial else []
        return ", ".join(filter(None, (self.label, str(candidate), *where)))


class Study(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str = Field(pattern=r"^\w+$")
    name: str
    select: Rule
    baseline: str | None
    targets: list[str]
    seeds: list[int]
    labelled: bool
    """Whether every target has labels to score with."""
    experiment: str
    rows: list[Row]
    row_names: dict[str, str] = {}
    column_names: dict[str, str] = {}
    added_seeds: list[int] = []
    """The seeds that a command gave beyond the study file's. Later starts keep them."""
    guarded: bool = False
    """Whether trials stop when they diverge or collapse. False in a study from before guards."""

    def trials(self) -> Iterator[tuple[Row, Candidate, Trial]]:
        """Yield each trial once, even if several rows share it."""
        seen = set()
        for row in self.rows:
            for candidate in row.candidates:
                for trial in candidate.trials:
                    if trial.name not in seen:
                        seen.add(trial.name)
                        yield row, candidate, trial


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def of(self, trial: Trial) -> Path:
        return self.path / TRIALS / trial.name

    def is_finished(self, trial: Trial) -> bool:
        return (self.of(trial) / RESULT).exists()

    def read(self) -> Study | None:
        try:
            return parse_study((self.path / STUDY).read_bytes(), str(self.path / STUDY))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, study: Study) -> None:
        write_json(self.path / STUDY, study.model_dump(mode="json"))

    def write_defaults(self, defaults: BaseModel) -> None:
        """The defaults are in a separate file, so that they outlast a deleted `study.json`."""
        RunFolder(self.path).write(DEFAULTS, {"defaults": defaults.model_dump()})


def parse_study(content: bytes, where: str) -> Study:
    try:
        stored = parse_json(content)
        check_version(stored["format_version"], FORMAT_VERSION, where)
        return Study.model_validate(stored)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{where} is damaged, or is not ours. If it is ours, delete it and run `msda tune` "
            "again: the trials are kept."
        ) from None


def as_typed(value: Any) -> str:
    """A value as a user would write it after `key=`."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
