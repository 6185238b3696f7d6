"""A run's or an export's model, as the starting point of another run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from msda_dist.errors import InputError, first_line
from msda_dist.models.description import Description
from msda_dist.models.network import Architecture
from msda_dist.runs.checkpoints import TENSORS
from msda_dist.runs.folder import CHECKPOINTS, MODEL, RECORD, WEIGHTS, RunFolder
from msda_dist.settings import Values
from msda_dist.storage.files import typed_path
from msda_dist.storage.upgrades.models import recorded_model


@dataclass(frozen=True)
class StoredModel:
    folder: RunFolder
    description: Description

    @property
    def trained(self) -> "Trained":
        description = self.description
        return Trained(description.classes, description.architecture, description.method["name"])

    @property
    def settings(self) -> Values:
        """The config keys that give a run this backbone and this input."""
        architecture = self.description.architecture
        return {
            "model.backbone": architecture.backbone,
            "model.frozen": architecture.adapter,
            "data.image_size": list(architecture.height_width),
            "data.fit": self.description.fit,
        }


class Trained(NamedTuple):
    """The classes and the architecture that a run trains, as `run.json` records them."""

    classes: tuple[str, ...]
    architecture: Architecture
    method: str

    def to_json(self) -> Values:
        return self._asdict() | {"architecture": self.architecture.model_dump(mode="json")}


def trained_by_run_of(checkpoint: Path) -> Trained | None:
    """None for a file that is not a checkpoint in a run folder that describes its model."""
    if not checkpoint.match(f"{CHECKPOINTS}/step-*/{TENSORS}"):
        return None
    folder = RunFolder(checkpoint.parents[2])
    record = folder.read(RECORD) or {}
    with reporting_damage(folder / RECORD):
        if fields := recorded_model(record, lambda: folder.read(MODEL)):
            architecture = Architecture(**fields["architecture"])
            return Trained(tuple(fields["classes"]), architecture, fields["method"])
    return None


def weights_file(pretrained: str) -> Path:
    """The file itself, or the one in the folder of a run, an export or a checkpoint."""
    path = typed_path(pretrained)
    if not path.is_dir():
        return path
    return path / (TENSORS if (path / TENSORS).exists() else WEIGHTS)


def stored_model(pretrained: object) -> StoredModel | None:
    """The model that `model.pretrained` names, by its folder or its weights, if it is ours."""
    if not isinstance(pretrained, str) or (path := weights_file(pretrained)).name != WEIGHTS:
        return None
    folder = RunFolder(path.parent)
    if (stored := folder.read(MODEL)) is None:
        return None
    with reporting_damage(folder / MODEL):
        return StoredModel(folder, Description.from_json(stored))


@contextmanager
def reporting_damage(file: Path) -> Iterator[None]:
    """A missing or mistyped field in the block becomes an `InputError` that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{file} is damaged ({first_line(error)}). Copy it again.") from None
