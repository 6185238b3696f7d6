"""Writing one shard and its index, with a receipt from which a killed build continues."""

import hashlib
import json
import tarfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from msda_dist.data.images import UnreadableImage, content_hash, to_stored
from msda_dist.data.libraries import needed_for
from msda_dist.data.manifest import INDEX_ROW, NO_GROUP, NO_LABEL, Shard, StoredFile
from msda_dist.data.names import name_key
from msda_dist.data.oddities import Oddity
from msda_dist.data.pixel_rule import PixelRule
from msda_dist.data.sources.reader import Entry
from msda_dist.progress import part_done
from msda_dist.storage.files import replacing, sha256, write_bytes

HEAVY_SHRINKING = 4


@dataclass(frozen=True)
class ShardSpec:
    """What to put in one shard."""

    folder: Path
    stem: str
    entries: Sequence[Entry]
    labels: Mapping[str, int]
    size: int
    rule: PixelRule
    digest: str
    """A hash of everything that determines the shard's bytes."""


class Receipt(BaseModel):
    """What was written for a `ShardSpec`, saved so that a rerun can skip the shard."""

    digest: str
    shard: Shard | None = None
    """None if no image could be read."""
    labels: list[int] = []
    contents: list[int]
    """The hash of each stored image's pixels."""
    unreadable: dict[int, str] = {}
    """Why each unreadable image was skipped, by its position among the entries."""
    shrunk_heavily: int = 0
    oddities: dict[int, list[Oddity]] = {}
    """The oddities of each image that has any, by its position among the entries."""


def write_shard(spec: ShardSpec) -> Receipt:
    path = spec.folder / f"{spec.stem}.receipt"
    with suppress(FileNotFoundError, ValueError):
        receipt = Receipt.model_validate_json(path.read_bytes())
        files = (receipt.shard, receipt.shard.index) if receipt.shard else ()
        intact = all(sha256(spec.folder / file.path) == file.sha256 for file in files)
        if receipt.digest == spec.digest and intact:
            return receipt
    path.parent.mkdir(parents=True, exist_ok=True)
    receipt = _write(spec)
    write_bytes(path, receipt.model_dump_json().encode())
    return receipt


def _write(spec: ShardSpec) -> Receipt:
    with needed_for("Writing shards", "webdataset"):
        from webdataset import TarWriter  # Imports torch, which listing and verifying do without.

    tar, index = (spec.folder / f"{spec.stem}.{suffix}" for suffix in ("tar", "idx"))
    receipt = Receipt(digest=spec.digest, contents=[])
    index_fields: list[tuple[int, int, int]] = []
    with (
        replacing(tar) as scratch,
        scratch.open("wb") as file,
        TarWriter(file, encoder=False, mtime=0) as writer,
    ):
        for position, entry in enumerate(spec.entries):
            part_done(1 / len(spec.entries))
            try:
                stored = to_stored(entry.original.read(), spec.size, spec.rule)
            except UnreadableImage as error:
                receipt.unreadable[position] = str(error)
                continue
            metadata = {"domain": entry.domain, "path": entry.path}
            if entry.group:
                metadata["group"] = entry.group
            sample = {
                "__key__": f"{spec.stem}-{len(index_fields):06d}",
                stored.suffix: stored.content,
                "json": json.dumps(metadata).encode(),
            }
            label = NO_LABEL
            if entry.class_name is not None:
                label = spec.labels[name_key(entry.class_name)]
                sample["cls"] = str(label).encode()
            writer.write(sample)
            group = _hash(entry.group.encode()) if entry.group else NO_GROUP
            receipt.contents.append(content_hash(stored.pixels))
            index_fields.append((label, group, receipt.contents[-1]))
            receipt.labels.append(label)
            receipt.shrunk_heavily += stored.shrinking > HEAVY_SHRINKING
            if oddities := stored.oddities():
                receipt.oddities[position] = sorted(oddities)
    if not index_fields:
        return receipt

    with tarfile.open(tar) as archive:
        images = [member for member in archive if member.name.endswith((".jpg", ".png"))]
    rows = [(m.offset_data, m.size, *more) for m, more in zip(images, index_fields, strict=True)]
    write_bytes(index, np.array(rows, INDEX_ROW).tobytes())
    described = _describe(tar, spec.folder).model_dump()
    receipt.shard = Shard(**described, count=len(rows), index=_describe(index, spec.folder))
    return receipt


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def _describe(path: Path, folder: Path) -> StoredFile:
    relative = path.relative_to(folder).as_posix()
    return StoredFile(path=relative, size=path.stat().st_size, sha256=sha256(path))
