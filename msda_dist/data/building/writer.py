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

from msda_dist.data.building.readers.entries import Entry
from msda_dist.data.images import UnreadableImage, to_stored
from msda_dist.data.manifest import INDEX_ROW, NO_GROUP, NO_LABEL, Shard, StoredFile
from msda_dist.data.names import name_key
from msda_dist.storage.files import replacing, sha256, write_bytes

HEAVY_SHRINKING = 4


@dataclass(frozen=True)
class ShardOrder:
    """What to put in one shard."""

    folder: Path
    stem: str
    entries: Sequence[Entry]
    labels: Mapping[str, int]
    size: int
    digest: str
    """Of all that decides the shard's bytes."""


class Written(BaseModel):
    digest: str
    shard: Shard | None = None
    """None if no image could be read."""
    labels: list[int] = []
    unreadable: dict[int, str] = {}
    """Why, by place in the order."""
    shrunk_heavily: int = 0


def write_shard(order: ShardOrder) -> Written:
    receipt = order.folder / f"{order.stem}.receipt"
    with suppress(FileNotFoundError, ValueError):
        written = Written.model_validate_json(receipt.read_bytes())
        files = (written.shard, written.shard.index) if written.shard else ()
        intact = all(sha256(order.folder / file.path) == file.sha256 for file in files)
        if written.digest == order.digest and intact:
            return written
    receipt.parent.mkdir(parents=True, exist_ok=True)
    written = _write(order)
    write_bytes(receipt, written.model_dump_json().encode())
    return written


def _write(order: ShardOrder) -> Written:
    from webdataset import TarWriter  # Imports torch, which listing and verifying do without.

    tar, index = (order.folder / f"{order.stem}.{suffix}" for suffix in ("tar", "idx"))
    written = Written(digest=order.digest)
    facts: list[tuple[int, int, int]] = []
    with (
        replacing(tar) as scratch,
        scratch.open("wb") as file,
        TarWriter(file, encoder=False, mtime=0) as writer,
    ):
        for place, entry in enumerate(order.entries):
            try:
                stored = to_stored(entry.original.read(), order.size)
            except UnreadableImage as error:
                written.unreadable[place] = str(error)
                continue
            about = {"domain": entry.domain, "path": entry.path}
            sample = {
                "__key__": f"{order.stem}-{len(facts):06d}",
                stored.suffix: stored.content,
                "json": json.dumps(
                    about | ({"group": entry.group} if entry.group else {})
                ).encode(),
            }
            label = NO_LABEL
            if entry.class_name is not None:
                label = order.labels[name_key(entry.class_name)]
                sample["cls"] = str(label).encode()
            writer.write(sample)
            group = _hash(entry.group.encode()) if entry.group else NO_GROUP
            facts.append((label, group, _hash(b"%d " % stored.pixels.shape[0], stored.pixels)))
            written.labels.append(label)
            written.shrunk_heavily += stored.shrinking > HEAVY_SHRINKING
    if not facts:
        return written

    with tarfile.open(tar) as archive:
        images = [member for member in archive if member.name.endswith((".jpg", ".png"))]
    rows = [(m.offset_data, m.size, *more) for m, more in zip(images, facts, strict=True)]
    write_bytes(index, np.array(rows, INDEX_ROW).tobytes())
    described = _describe(tar, order.folder).model_dump()
    written.shard = Shard(**described, count=len(rows), index=_describe(index, order.folder))
    return written


def _hash(*pieces: bytes | np.ndarray) -> int:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(memoryview(piece))  # type: ignore[arg-type]
    return int.from_bytes(digest.digest()[:8], "little")


def _describe(path: Path, folder: Path) -> StoredFile:
    relative = path.relative_to(folder).as_posix()
    return StoredFile(path=relative, size=path.stat().st_size, sha256=sha256(path))
