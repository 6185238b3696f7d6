"""Models, exports and predictions from earlier releases."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msda_dist.errors import InputError
from msda_dist.storage import ownership
from msda_dist.storage.stored_json import parse_json

Json = dict[str, Any]

_PREDICTIONS_HEADER = re.compile(
    rb"path,class,confidence(,class_\d+,confidence_\d+)*(,status)?(,familiarity)?\r\n"
)


def head_of(architecture: Mapping[str, Any]) -> Json | None:
    """The `head` in a `model.json`. The first release left it to be inferred from the rest."""
    if "head" in architecture:
        return architecture["head"]
    if "rebuilt_by" in architecture:
        return None
    if "projection" in architecture["parts"]:
        return {"name": "projection", "width": architecture["method"]["projection_size"]}
    return {"name": "linear"}


def upgrade_export(description: Json) -> Json:
    """Add to an export's `model.json`, in place, what its card and its MLflow tags now show.

    An old verdict that was `usable` was never held against a baseline, so its status is null.
    """
    description.setdefault("onnx", None)
    description["training"].setdefault("refit", None)
    description["training"].setdefault("target_labels", 0)
    if verdict := description.get("verdict"):
        verdict.setdefault("status", None if verdict["usable"] else "not_usable")
        verdict.setdefault("held_out", None)
    return description


def recorded_model(record: Json, read_description: Callable[[], Json | None]) -> Json | None:
    """The `model` in a `run.json`. Older runs have it only once finished, in their `model.json`."""
    if "model" in record:
        return record["model"]
    if (description := read_description()) is None:
        return None
    architecture, preprocessing = description["architecture"], description["preprocessing"]
    return {
        "classes": description["classes"],
        "method": architecture["method"]["name"],
        "architecture": {
            "backbone": architecture["backbone"],
            "adapter": architecture.get("adapter", False),
            "tower": architecture.get("tower"),
            "classes": len(description["classes"]),
            "height_width": (preprocessing["height"], preprocessing["width"]),
            "head": head_of(architecture) or {"name": "linear"},
        },
    }


def unrecorded_export_files(
    folder: Path, render_card: Callable[[Json], str], built_in_methods: Collection[str]
) -> set[str]:
    """The files that are ours in an export of the first release, which recorded no checksums.

    The card is ours if rendering it again gives the same text. Only a user's method has a source.
    """
    description_file, card = folder / "model.json", folder / "README.md"
    if not (folder / "model.onnx").exists() or ownership.has_record(description_file):
        return set()
    with suppress(FileNotFoundError, InputError, KeyError, TypeError, ValueError):
        description = parse_json(description_file.read_bytes())
        if description["format_version"] != 1:
            return set()
        names = {"model.json", "model.onnx", "model.safetensors", "statistics.safetensors"}
        rendered = render_card(upgrade_export(description)).encode()
        if card.exists() and card.read_bytes() == rendered:
            names.add(card.name)
        if description["training"]["method"] not in built_in_methods:
            names.add("method.py")
        return names
    return set()


def is_predictions(path: Path) -> bool:
    """Whether a file with no checksum on record has our predictions' columns and line ends."""
    with path.open("rb") as file:
        return bool(_PREDICTIONS_HEADER.fullmatch(file.readline(10_000)))


def features_beside(predictions: Path) -> ownership.WasOurs:
    """A features file with no checksum on record is ours if these predictions are in that state."""
    is_unrecorded = predictions.is_file() and not ownership.has_record(predictions)
    return ownership.always if is_unrecorded and is_predictions(predictions) else ownership.never
