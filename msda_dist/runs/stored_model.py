"""A run's or an export's model, as the start of another run."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from msda_dist.errors import InputError, first_line
from msda_dist.models.description import Description
from msda_dist.runs.folder import MODEL, WEIGHTS, RunFolder
from msda_dist.settings import Values
from msda_dist.storage.files import typed_path


@dataclass(frozen=True)
class StoredModel:
    folder: RunFolder
    description: Description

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


def weights_file(pretrained: str) -> Path:
    path = typed_path(pretrained)
    return path / WEIGHTS if path.is_dir() else path


def stored_model(pretrained: object) -> StoredModel | None:
    """The model that `model.pretrained` names, by its folder or its weights, if it is ours."""
    if not isinstance(pretrained, str) or (path := weights_file(pretrained)).name != WEIGHTS:
        return None
    if (stored := (folder := RunFolder(path.parent)).read(MODEL)) is None:
        return None
    try:
        return StoredModel(folder, Description.from_json(stored))
    except (KeyError, TypeError, ValidationError) as error:
        raise InputError(
            f"{folder / MODEL} is damaged ({first_line(error)}). Copy it again."
        ) from None
