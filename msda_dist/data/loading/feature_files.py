"""The files of the feature cache: one for each network and shard.

A file is a NumPy array of float32, followed by the SHA-256 of its values. It is named after the
shard's pixels and all that turned them into features, so other labels or folders find it too.
"""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.manifest import Shard
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import replacing

FORMAT_VERSION = 2


class FeatureFiles:
    def __init__(
        self,
        reader: ShardReader,
        width: int | None,
        network: Any,
        normalisation: Any,
        precision: str,
    ) -> None:
        """`network` is whatever tells this network and its weights from all others.

        With a `width`, a file has that many features for every image. Without, it has any shape.
        """
        self._reader, self.width, self.folder = reader, width, cache_home() / "features"
        self._normalisation, self.precision = normalisation, precision
        self.extractor = network, reader.height_width, reader.fit

    def contents(self, shard: Shard) -> bytes:
        return self._reader.index(shard)["content"].tobytes()

    def path(self, shard: Shard) -> Path:
        made_by = FORMAT_VERSION, *self.extractor, self._normalisation, self.precision
        digest = hashlib.sha256(json.dumps(made_by).encode() + self.contents(shard))
        return self.folder / f"{digest.hexdigest()[:32]}.npy"

    def open(self, shard: Shard) -> np.ndarray:
        return np.load(self.path(shard), mmap_mode="r")

    def has(self, shard: Shard) -> bool:
        """Whether the file is there, and sound."""
        try:
            features = np.load(self.path(shard), mmap_mode="r")
        except (FileNotFoundError, EOFError, ValueError):
            return False
        fits = features.shape == (shard.count, self.width) if self.width else features.ndim == 2
        if not (fits and features.dtype == np.float32 and features.flags.c_contiguous):
            return False
        with self.path(shard).open("rb") as file:
            file.seek(features.offset + features.nbytes)
            return file.read() == hashlib.sha256(features.data).digest()

    def keep(self, shard: Shard, features: np.ndarray) -> None:
        features, content = np.ascontiguousarray(features, np.float32), io.BytesIO()
        np.save(content, features)  # Saving to a file would hide the errno of a full disk.
        content.write(hashlib.sha256(features.data).digest())
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self.path(shard), is_shared=True) as scratch:
            scratch.write_bytes(content.getbuffer())
