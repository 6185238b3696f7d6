"""The target's images, by row: their files, their names and their pictures."""

import json
import tarfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.splits import Splits
from msda_dist.data.store import Store
from msda_dist.serving.predicting import prediction_writer

_THUMBNAIL = 96, 96


class Target:
    def __init__(self, store: Store, splits: Splits) -> None:
        self.name, self.classes = splits.target.domain, splits.classes
        self._subset, self._reader = splits.target, Reader(store, _THUMBNAIL, "pad")
        self._store, self._samples = store, list(splits.target)

    @cached_property
    def paths(self) -> list[str]:
        """Each image's original path, as the build recorded it."""
        found = []
        for segment in self._subset.segments:
            with self._store.open(segment.shard) as file:
                file.seek(0)
                with tarfile.open(fileobj=file) as archive:
                    about = [archive.extractfile(m) for m in archive if m.name.endswith(".json")]
                    paths = [json.load(each)["path"] for each in about if each]
            found += [paths[row] for row in segment.rows]
        return found

    def files(self, rows: Sequence[int]) -> list[bytes]:
        return self._reader.stored([self._samples[row] for row in rows])[0]

    def thumbnails(self, rows: Sequence[int]) -> np.ndarray:
        return self._reader.read([self._samples[row] for row in rows])[0].numpy()

    def write_predictions(self, path: Path, labels: np.ndarray, confidences: np.ndarray) -> None:
        with prediction_writer(path) as write:
            for name, label, confidence in sorted(
                zip(self.paths, labels, confidences, strict=True)
            ):
                write(name, [(self.classes[label], confidence)])
