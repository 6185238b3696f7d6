"""A run's model as a folder to deploy."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from msda_dist.errors import InputError
from msda_dist.methods import registry
from msda_dist.monitoring.statistics import Statistics
from msda_dist.progress import waiting
from msda_dist.runs.folder import MODEL, RECORD, RESULT, STATISTICS, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving.card import model_card
from msda_dist.serving.familiarity import Familiarity
from msda_dist.serving.loading import LoadedModel
from msda_dist.serving.onnx_file import (
    IR_VERSION,
    OPSET,
    check_onnx,
    with_other_weights,
    write_onnx,
)
from msda_dist.storage import ownership
from msda_dist.storage.files import PathLike, flush, typed_path, write_bytes
from msda_dist.storage.links import leads_out, refuse_links_out
from msda_dist.storage.swapping import swap_in
from msda_dist.storage.upgrades.models import unrecorded_export_files, upgrade_export

ONNX = "model.onnx"
ONNX_DATA = f"{ONNX}.data"
CARD = "README.md"
FILES = ONNX_DATA, ONNX, WEIGHTS, STATISTICS, SOURCE, CARD, MODEL

_IN_THE_GRAPH = "architecture", "preprocessing", "classes", "onnx"
_SCRATCH = ".exporting"


def check_installed() -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(f"{missing[0]} is not installed. It comes with the `onnx` extra.")


def is_export(folder: Path) -> bool:
    has_model = all((folder / name).exists() for name in (ONNX, MODEL))
    return has_model and not (folder / RECORD).exists()


def export(run: PathLike, out: PathLike) -> float:
    """Return the largest difference between onnxruntime and torch. A failure writes nothing."""
    check_installed()
    model, folder = LoadedModel(run, "cpu"), typed_path(out).absolute()
    description = describe(model)
    copied = _copied_files(model)
    refuse_links_out(folder, [ownership.RECORDS])
    was_ours = check_replaceable(folder, [ONNX, *copied, CARD, MODEL])
    shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
    is_new = not folder.exists()
    scratch = RunFolder(folder / _SCRATCH)
    scratch.path.mkdir(parents=True)
    try:
        description["onnx"] = {"opset": OPSET, "ir_version": IR_VERSION}
        description["onnx"]["checked_with"] = (
            f"onnxruntime {import_module('onnxruntime').__version__}"
        )
        seconds = 8 + sum(each.numel() for each in model.network.parameters()) / 2e6
        with waiting("Exporting the model", seconds):
            if not _reuse_graph(model, description, folder, scratch / ONNX):
                write_onnx(model, scratch / ONNX)
            difference = check_onnx(model, scratch / ONNX)
        if (scratch / ONNX_DATA).exists():
            description["onnx"]["data"] = ONNX_DATA
        for name in copied:
            shutil.copyfile(model.folder / name, scratch / name)
        write_bytes(scratch / CARD, model_card(description).encode())
        scratch.write(MODEL, description)
        for name in was_ours:
            ownership.adopt(folder / name)
        _replace_files(scratch.path, folder)
    finally:
        shutil.rmtree(scratch.path, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
    return difference


def _copied_files(model: LoadedModel) -> list[str]:
    """A `method.py` that links elsewhere could be a private file, so is copied only if needed."""
    names = [name for name in (WEIGHTS, STATISTICS, SOURCE) if (model.folder / name).exists()]
    if leads_out(model.folder / SOURCE, model.folder.path) and not model.description.needs_method:
        return [name for name in names if name != SOURCE]
    return names


def _replace_files(new: Path, folder: Path) -> None:
    names = [name for name in FILES if (new / name).exists()]
    for name in names:
        ownership.check_replaceable(folder / name)
        flush(new / name)
        ownership.adopt(new / name)
    stale = [name for name in FILES if name not in names and ownership.is_ours(folder / name)]
    if swap_in(new, leaving_out=stale):
        return
    # `model.json` is removed first and arrives last, so a folder that has one is whole. The
    # checksums are recorded beforehand, so that only renames lie between the two.
    with ExitStack() as replacements:
        for name in names:
            replacements.enter_context(ownership.expecting(folder / name, new / name))
        for name in MODEL, *stale:
            (folder / name).unlink(missing_ok=True)
        for name in names:
            (new / name).replace(folder / name)


def _reuse_graph(model: LoadedModel, description: dict[str, Any], folder: Path, to: Path) -> bool:
    """Tracing takes most of an export's time, and is needless if only the classifier is new."""
    files = ONNX, MODEL, WEIGHTS, STATISTICS
    if not model.scorer or not all(ownership.is_ours(folder / name) for name in files):
        return False
    old = RunFolder(folder).read(MODEL) or {}
    if any(old.get(key) != description[key] for key in _IN_THE_GRAPH):
        return False
    old_statistics = Statistics.read(folder / STATISTICS)
    assert old_statistics
    if not all(map(torch.equal, Familiarity(old_statistics).buffers(), model.scorer.buffers())):
        return False
    before, now = load_file(folder / WEIGHTS), load_file(model.folder / WEIGHTS)
    changed = {name: now[name].numpy() for name in now if not now[name].equal(before[name])}
    return with_other_weights(folder / ONNX, changed, to)


def check_replaceable(folder: Path, names: Iterable[str]) -> set[str]:
    """Refuse to replace the user's files. Return those of ours that have no checksum on record."""
    if folder.is_file() or (folder / RECORD).exists():
        raise InputError(f"{folder} is not empty. Give --out a new folder, or an earlier export's.")
    was_ours = unrecorded_export_files(folder, model_card, registry())
    for name in names:
        ownership.check_replaceable(folder / name, lambda path: path.name in was_ours)
    if was_ours or ownership.has_record(folder / ONNX) or ownership.may_overwrite():
        return was_ours
    if others := ownership.foreign_files(folder):
        raise InputError(
            f"{folder} is not empty: it has {others[0]}. Give --out a new folder or an earlier "
            "export's, or give --overwrite."
        )
    return set()


def describe(model: LoadedModel) -> dict[str, Any]:
    """The content of an export's `model.json`: the model's, with how it was trained."""
    stored = {key: value for key, value in model.stored.items() if key != "statistics"}
    stored |= {"statistics": STATISTICS} if model.statistics else {}
    if "training" in stored:  # The model is an export already.
        return upgrade_export(stored)
    record, result = model.folder.read(RECORD), model.folder.read(RESULT)
    if record and (checkpoint := stored.get("checkpoint")):
        return stored | {"training": _training_until(checkpoint, record)}
    if not record or not result:
        raise InputError(f"{model.folder.path} is not a finished run. Give a run folder.")
    training = {
        "run_id": record["id"],
        "version": result["provenance"]["versions"]["msda_dist"],
        "sources": record["config"]["data.sources"]
        or (model.statistics.sources if model.statistics else []),
        "target": result["target"]["domain"],
        "target_accuracy": result["target"]["accuracy"],
        "validation_accuracy": result["validation"]["accuracy"],
        **{key: result[key] for key in ("method", "oracle", "steps", "warnings")},
        "refit": result.get("refit"),
        "target_labels": result.get("target_labels", 0),
    }
    if sites := result["target"].get("sites"):
        training["sites"] = {name: scores["accuracy"] for name, scores in sites.items()}
        held_out = result["validation"]["domains"].items()
        training["old_sites"] = {name: scores["accuracy"] for name, scores in held_out}
    return stored | {"training": training}


def _training_until(checkpoint: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint has no accuracies: those in its run's result are another model's."""
    return {
        "run_id": record["id"],
        "version": record.get("code", {}).get("version", "(not recorded)"),
        "sources": record["config"]["data.sources"] or [],
        "target": record["config"]["data.target"],
        "method": record["identity"]["method.name"],
        "steps": checkpoint["step"],
        **{key: checkpoint[key] for key in ("oracle", "target_labels", "warnings")},
        **dict.fromkeys(("target_accuracy", "validation_accuracy", "refit")),
    }
