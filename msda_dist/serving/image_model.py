"""What MLflow loads for a model that takes image files. Registered models call it by this name."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msda_dist.data.sources.file_refs import MemoryFile
from msda_dist.serving.model import Model, least_familiarity, over_images

INPUT = "image"


class _ImageModel:
    def __init__(self, folder: str) -> None:
        self._model = Model(folder)

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> Any:
        """A row for each file's bytes. An unreadable one has its error as its `status`."""
        import pandas  # It comes with MLflow.

        model, found = self._model, []
        least = least_familiarity(model, (params or {}).get("unknown") or None)
        files = (MemoryFile(Path(), "", _content(each)) for each in table[INPUT])
        for rows in over_images(model, map(model.reader.read, files)):
            for row, (error, p) in enumerate(
                zip(rows["errors"], rows["probabilities"], strict=True)
            ):
                score = float(rows["familiarity"][row]) if model.scorer else 1.0
                status = f"error: {error}" if error else "unknown" if score < least else "ok"
                name = model.classes[p.argmax()] if status == "ok" else ""
                numbers = (0.0, 0.0) if error else (float(p.max()), score)
                found.append((name, *numbers, status))
        answer = pandas.DataFrame(found, columns=["class", "confidence", "familiarity", "status"])
        return answer if model.scorer else answer.drop(columns="familiarity")


def _content(cell: bytes | str) -> bytes:
    """MLflow decodes base64 for some of its request formats only."""
    encoded = cell.encode() if isinstance(cell, str) else cell
    with suppress(ValueError):
        return base64.b64decode(b"".join(encoded.split()), validate=True)
    return encoded


def _load_pyfunc(folder: str) -> _ImageModel:
    return _ImageModel(folder)
