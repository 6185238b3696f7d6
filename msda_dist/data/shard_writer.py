"""Writing one shard and its index."""

import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msda_dist.data.images import UnreadableImage, to_stored
from msda_dist.data.layout import Entry, class_key
from msda_dist.data.manifest import INDEX_ROW, NO_LABEL, Shard, StoredFile
from msda_dist.storage.files import replacing, sha256, write_bytes


@dataclass(frozen=True)
class ShardOrder:
    """What to put in one shard."""

    folder: Path
    stem: str
    entries: Sequence[Entry]
    labels: Mapping[str, int]
    size: int


@dataclass(frozen=True)
class Written:
    shard: Shard | None
    """None if no image could be read."""
    labels: list[int]
    skipped: list[str]


def write_shard(order: ShardOrder) -> Written:
    from webdataset import TarWriter  # Imports torch, which listing and verifying do without.

    tar, index = (order.folder / f"{order.stem}.{suffix}" for suffix in ("tar", "idx"))
    tar.parent.mkdir(parents=True, exist_ok=True)
    labels: list[int] = []
    skipped = []
    with (
        replacing(tar) as scratch,
        scratch.open("wb") as file,
        TarWriter(file, encoder=False, mtime=0) as writer,
    ):
        for entry in order.entries:
            try:
                suffix, image = to_stored(entry.original.read(), order.size)
            except UnreadableImage as error:
                skipped.append(f"{entry.original}: {error}")
                continue
            sample = {
                "__key__": f"{order.stem}-{len(labels):06d}",
                suffix: image,
                "json": json.dumps({"domain": entry.domain, "path": entry.path}).encode(),
            }
            label = NO_LABEL
            if entry.class_name is not None:
                label = order.labels[class_key(entry.class_name)]
                sample["cls"] = str(label).encode()
            writer.write(sample)
            labels.append(label)
    if not labels:
        tar.unlink()
        return Written(None, labels, skipped)

    with tarfile.open(tar) as archive:
        images = [member for member in archive if member.name.endswith((".jpg", ".png"))]
    rows = [(m.offset_data, m.size, label) for m, label in zip(images, labels, strict=True)]
    write_bytes(index, np.array(rows, INDEX_ROW).tobytes())
    described = _describe(tar, order.folder).model_dump()
    shard = Shard(**described, count=len(labels), index=_describe(index, order.folder))
    return Written(shard, labels, skipped)


def _describe(path: Path, folder: Path) -> StoredFile:
    relative = path.relative_to(folder).as_posix()
    return StoredFile(path=relative, size=path.stat().st_size, sha256=sha256(path))
