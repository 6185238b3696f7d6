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


def output_types(has_statistics: bool) -> dict[str, str]:
    """The columns of an answer, with their MLflow types."""
    familiarity = {"familiarity": "double"} if has_statistics else {}
    return {"class": "string", "confidence": "double", **familiarity, "status": "string"}


class _ImageModel:
    def __init__(self, folder: str) -> None:
        self._model = LoadedModel(folder)

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> Any:
        """A row for each file's bytes. The signature's default for `unknown`, 0, turns it off."""
        import pandas  # MLflow depends on pandas, and this package does not.

        predictor = Predictor(self._model, (params or {}).get("unknown") or None)
        files = (MemoryFile(Path(), "", _file_content(cell)) for cell in table[INPUT])
        columns: dict[str, list] = {name: [] for name in output_types(bool(self._model.scorer))}
        for decisions, _ in predictor.predict(map(self._model.reader.read, files)):
            columns["class"] += decisions.class_names.tolist()
            columns["confidence"] += _zero_if_unreadable(decisions.top_confidences[:, 0], decisions)
            if decisions.familiarity is not None:
                columns["familiarity"] += _zero_if_unreadable(decisions.familiarity, decisions)
            columns["status"] += decisions.status_texts()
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
