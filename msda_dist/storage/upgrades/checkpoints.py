"""Checkpoints from the first release, whose `checkpoint.json` had no checksum of its notes."""

from typing import Any

from msda_dist.storage.files import json_sha256

_NOTE_TYPES: dict[str, Any] = {
    "starting_weights": dict,
    "timed_steps": int,
    "timed_seconds": int | float,
    "warnings": dict,
}


def with_notes_checksum(marker: dict[str, Any]) -> dict[str, Any]:
    """Notes with exactly that release's fields get a checksum. Any others get one that fails."""
    if "notes_sha256" in marker:
        return marker
    notes = marker["notes"]
    is_intact = set(notes) == set(_NOTE_TYPES) and all(
        isinstance(notes[name], kind) for name, kind in _NOTE_TYPES.items()
    )
    return marker | {"notes_sha256": json_sha256(notes) if is_intact else None}
