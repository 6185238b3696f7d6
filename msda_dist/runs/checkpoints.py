"""Checkpoints on disk: `step-N/` with the tensors, and a marker with their checksum.

Ray's workers list checkpoints too, so torch is imported only to save or load one.
"""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from msda_dist.storage.files import check_version, flush, json_sha256, write_bytes, write_json
from msda_dist.storage.stored_json import parse_json
from msda_dist.storage.upgrades.checkpoints import with_notes_checksum

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
TENSORS = "state.safetensors"
MARKER = "checkpoint.json"
DAMAGE = FileNotFoundError, ValueError, KeyError, TypeError, SafetensorError
"""What loading a damaged checkpoint raises."""


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint has the same content whatever the strategy and the number of ranks."""

    step: int
    tensors: dict[str, "Tensor"]
    run_state: dict[str, Any]
    """What the result needs from earlier starts of the run."""
    has_new_parts: bool = False
    """Whether a branch has put fresh tensors among its parent's. This is never stored."""


def steps_among(names: Iterable[str]) -> dict[int, str]:
    """Those of `names` that are checkpoint folders, by step, latest first."""
    found = {int(match[1]): name for name in names if (match := re.fullmatch(r"step-(\d+)", name))}
    return dict(sorted(found.items(), reverse=True))


def stored(folder: Path) -> dict[int, Path]:
    names = steps_among(path.name for path in folder.glob("step-*"))
    return {step: folder / name for step, name in names.items()}


def save(folder: Path, checkpoint: Checkpoint, keep: int, spare: Iterable[int] = ()) -> Path:
    """Commit a checkpoint by one rename, and only then delete older ones, so none is lost.

    The latest `keep` stay, and so do those at the steps in `spare`.
    """
    import safetensors.torch

    final, scratch = folder / f"step-{checkpoint.step:08d}", folder / ".partial"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir(parents=True)
        content = safetensors.torch.save(checkpoint.tensors)
        write_bytes(scratch / TENSORS, content)
        marker = {
            "format_version": FORMAT_VERSION,
            "step": checkpoint.step,
            "notes": checkpoint.run_state,
            "notes_sha256": json_sha256(checkpoint.run_state),
        }
        write_json(scratch / MARKER, marker | {"sha256": hashlib.sha256(content).hexdigest()})
        flush(scratch)
        _remove(final)
        scratch.rename(final)
        flush(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    # A checkpoint of a later step is there only if a resume found it damaged.
    usable = {*[step for step in stored(folder) if step <= checkpoint.step][:keep], *spare}
    for step, path in stored(folder).items():
        if step not in usable:
            _remove(path)
    return final


def load_latest(folder: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    for step, path in stored(folder).items():
        try:
            return load(path, step)
        except DAMAGE as error:
            is_oldest = step == min(stored(folder))
            action = "Starting the run again" if is_oldest else "Falling back to the one before"
            warn(f"The checkpoint {path} is damaged ({error}). {action}.")
    return None


def notes(path: Path) -> dict[str, Any]:
    """A checkpoint's `run_state`, without reading its tensors. A damaged one has none."""
    try:
        return dict(parse_json((path / MARKER).read_bytes())["notes"])
    except DAMAGE:
        return {}


def load(path: Path, step: int) -> Checkpoint:
    import safetensors.torch

    marker = parse_json((path / MARKER).read_bytes())
    check_version(marker["format_version"], FORMAT_VERSION, str(path))
    content = (path / TENSORS).read_bytes()
    if marker["step"] != step or hashlib.sha256(content).hexdigest() != marker["sha256"]:
        raise ValueError(f"{TENSORS} does not match {MARKER}")
    if with_notes_checksum(marker)["notes_sha256"] != json_sha256(marker["notes"]):
        raise ValueError(f"the notes in {MARKER} have been changed")
    return Checkpoint(step, safetensors.torch.load(content), marker["notes"])


def _remove(path: Path) -> None:
    """Rename the folder first, so that a kill cannot leave half a checkpoint under a valid name."""
    trash = path.with_name(".removed")
    shutil.rmtree(trash, ignore_errors=True)
    if path.exists():
        shutil.rmtree(path.rename(trash))
