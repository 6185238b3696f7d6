"""The files of the feature cache: one for each shard, with a row for each image.

A file is a NumPy array of float32, followed by the SHA-256 of its values. It is named after the
shard's pixels and all that turned them into features, so other labels or folders find it too.
"""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from msda_dist.data.loading.reader import Reader
from msda_dist.data.manifest import Shard
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import replacing

FORMAT_VERSION = 2


class FeatureFiles:
    def __init__(
        self, reader: Reader, width: int, network: Any, normalisation: Any, precision: str
    ) -> None:
        """`network` is whatever tells this backbone and its weights from all others."""
        self._normalisation = normalisation
        self._reader, self.width, self.folder = reader, width, cache_home() / "features"
        self.precision, self._extractor = precision, (network, reader.height_width, reader.fit)

    def path(self, shard: Shard) -> Path:
        return self._named(
            shard, FORMAT_VERSION, *self._extractor, self._normalisation, self.precision
        )

    def open(self, shard: Shard) -> np.ndarray:
        return np.load(self.path(shard), mmap_mode="r")

    def has(self, shard: Shard) -> bool:
        """Whether the file is there, and sound."""
        if (features := self._mapped(self.path(shard), shard)) is None:
            return False
        with self.path(shard).open("rb") as file:
            file.seek(features.offset + features.nbytes)
            return file.read() == hashlib.sha256(features.data).digest()

    def keep(self, shard: Shard, features: np.ndarray) -> None:
        features = np.ascontiguousarray(features, np.float32)
        np.save(content := io.BytesIO(), features)  # It hides a file's errno.
        content.write(hashlib.sha256(features.data).digest())
        with replacing(self.path(shard), is_shared=True) as scratch:
            scratch.write_bytes(content.getbuffer())

    def of_version_1(self, shard: Shard) -> np.ndarray | None:
        """Such a file has no checksum and no record of its precision, so check before using it."""
        return self._mapped(self._named(shard, 1, *self._extractor), shard)

    def _named(self, shard: Shard, *extractor: Any) -> Path:
        pixels = self._reader.index(shard)["content"].tobytes()
        digest = hashlib.sha256(json.dumps(extractor).encode() + pixels)
        return self.folder / f"{digest.hexdigest()[:32]}.npy"

    def _mapped(self, path: Path, shard: Shard) -> np.memmap | None:
        try:
            features = np.load(path, mmap_mode="r")
        except (FileNotFoundError, EOFError, ValueError):
            return None
        fits = features.shape == (shard.count, self.width) and features.dtype == np.float32
        return features if fits and features.flags.c_contiguous else None
