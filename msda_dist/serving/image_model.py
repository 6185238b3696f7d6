"""The MLflow model that takes image files.

Registered models import this module and call `_load_pyfunc` by name, so neither may be renamed.
"""

import base64
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from msda_dist.data.sources.file_refs import MemoryFile
from msda_dist.serving.loading import LoadedModel
from msda_dist.serving.predictor import Decisions, Predictor, Status

INPUT = "image"
SHARES = "unknown", "abstain_below", "max_error", "max_review"
"""The parameters that are numbers. The signature's default, 0, turns each off."""


def output_types(has_statistics: bool) -> dict[str, str]:
    """The columns of an answer, with their MLflow types."""
    familiarity = {"familiarity": "double"} if has_statistics else {}
    answer = {"class": "string", "confidence": "double", **familiarity, "status": "string"}
    return answer | {"best_guess": "string"}


class _ImageModel:
    def __init__(self, folder: str) -> None:
        self._model = LoadedModel(folder)

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> Any:
        """A row for each file's bytes. With `probabilities`, each class has a column too."""
        import pandas  # MLflow depends on pandas, and this package does not.

        given, classes = params or {}, self._model.classes
        unknown, below, error, review = (given.get(name) or None for name in SHARES)
        wants_all = bool(given.get("probabilities"))
        predictor = Predictor(self._model, unknown, below or 0, 1, error, review, wants_all)
        files = (MemoryFile(Path(), "", _file_content(cell)) for cell in table[INPUT])
        columns: dict[str, list] = {name: [] for name in output_types(bool(self._model.scorer))}
        columns |= {f"p:{name}": [] for name in classes if wants_all}
        for decisions, rows in predictor.predict(map(self._model.reader.read, files)):
            columns["class"] += decisions.class_names.tolist()
            columns["confidence"] += _zero_if_unreadable(decisions.top_confidences[:, 0], decisions)
            if decisions.familiarity is not None:
                columns["familiarity"] += _zero_if_unreadable(decisions.familiarity, decisions)
            columns["status"] += decisions.status_texts()
            guesses = zip(decisions.top_labels[:, 0], decisions.errors, strict=True)
            columns["best_guess"] += ["" if error else classes[label] for label, error in guesses]
            for name, values in zip(
                classes, rows["probabilities"].T if wants_all else (), strict=False
            ):
                columns[f"p:{name}"] += _zero_if_unreadable(values, decisions)
        return pandas.DataFrame(columns)


def _zero_if_unreadable(values: np.ndarray, decisions: Decisions) -> list[float]:
    return np.where(decisions.status == Status.ERROR, 0, values).tolist()


def _file_content(cell: bytes | str) -> bytes:
    """MLflow decodes base64 for some of its request formats only."""
    encoded = cell.encode() if isinstance(cell, str) else cell
    with suppress(ValueError):
        return base64.b64decode(b"".join(encoded.split()), validate=True)
    return encoded


def _load_pyfunc(folder: str) -> _ImageModel:
    return _ImageModel(folder)
