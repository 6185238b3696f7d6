"""Snapshots on disk: `step-N.safetensors`, with a row per image, and the images' thumbnails."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from msda_dist.errors import InputError
from msda_dist.storage.files import check_version, write_bytes
from msda_dist.storage.stored_json import parse_json

FORMAT_VERSION = 1
THUMBNAILS = "thumbnails.safetensors"

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Snapshot:
    step: int
    domains: list[str]
    """The last domain is the target."""
    classes: list[str]
    rows: Arrays

    @property
    def in_target(self) -> np.ndarray:
        return self.rows["domains"] == len(self.domains) - 1

    def source(self, name: str) -> np.ndarray:
        return self.rows[name][~self.in_target]

    def target(self, name: str) -> np.ndarray:
        return self.rows[name][self.in_target]


def write(folder: Path, snapshot: Snapshot) -> None:
    rows = dict(snapshot.rows)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "domains": json.dumps(snapshot.domains),
        "classes": json.dumps(snapshot.classes),
    }
    folder.mkdir(exist_ok=True)
    if "thumbnails" in rows:
        pictures = {"ids": rows["ids"], "thumbnails": rows.pop("thumbnails")}
        write_bytes(folder / THUMBNAILS, save(pictures, metadata))
    write_bytes(folder / f"step-{snapshot.step:08d}.safetensors", save(rows, metadata))


def stored(folder: Path) -> list[Path]:
    """The snapshots' files, in the order of their steps."""
    return sorted(folder.glob("step-*.safetensors"))


def read(path: Path, only: Sequence[str] = ()) -> Snapshot:
    rows, metadata = _read(path, only)
    try:
        names = parse_json(metadata["domains"]), parse_json(metadata["classes"])
    except (KeyError, ValueError):
        raise _damaged(path) from None
    return Snapshot(int(path.stem.removeprefix("step-")), *names, rows)


def thumbnails(folder: Path) -> dict[int, np.ndarray]:
    """Each sample id's thumbnail, as uint8 [height, width, 3]."""
    if not (folder / THUMBNAILS).exists():
        return {}
    rows, _ = _read(folder / THUMBNAILS)
    return dict(zip(rows["ids"].tolist(), rows["thumbnails"], strict=True))


def _read(path: Path, only: Sequence[str] = ()) -> tuple[Arrays, dict[str, str]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata(), only or file.keys()
            check_version(int(metadata["format_version"]), FORMAT_VERSION, str(path))
            return {name: file.get_tensor(name) for name in names}, metadata
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Copy it again, or delete it.")
