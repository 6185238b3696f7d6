"""A run's model as a folder to deploy."""

import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msda_dist.errors import InputError
from msda_dist.runs.folder import MODEL, RECORD, RESULT, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving.card import model_card
from msda_dist.serving.model import Model
from msda_dist.serving.onnx_file import check_onnx, write_onnx
from msda_dist.storage.files import PathLike, typed_path

ONNX = "model.onnx"
CARD = "README.md"


def check_installed() -> None:
    if lacking := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(f"{lacking[0]} is not installed. It comes with the `onnx` extra.")


def is_export(folder: Path) -> bool:
    has_model = all((folder / name).exists() for name in (ONNX, MODEL))
    return has_model and not (folder / RECORD).exists()


def export(run: PathLike, out: PathLike) -> float:
    """Returns the largest difference between onnxruntime and torch. A failure writes nothing."""
    check_installed()
    model, folder = Model(run, "cpu"), typed_path(out).absolute()
    description = _description(model)
    if folder.exists() and not is_export(folder) and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{out} is not empty. Give --out a new folder, or an earlier export's.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".", dir=folder if folder.exists() else folder.parent
    ) as name:
        scratch = RunFolder(Path(name))
        write_onnx(model, scratch / ONNX)
        difference = check_onnx(model, scratch / ONNX)
        shutil.copyfile(model.folder / WEIGHTS, scratch / WEIGHTS)
        if (model.folder / SOURCE).exists():
            shutil.copyfile(model.folder / SOURCE, scratch / SOURCE)
        (scratch / CARD).write_text(model_card(description), "utf-8")
        scratch.write(MODEL, description)
        folder.mkdir(exist_ok=True)
        # The description goes first and comes last, so a folder that has one is whole.
        (folder / MODEL).unlink(missing_ok=True)
        (folder / SOURCE).unlink(missing_ok=True)
        for file in sorted(scratch.path.iterdir(), key=lambda file: file.name == MODEL):
            file.replace(folder / file.name)
    return difference


def _description(model: Model) -> dict[str, Any]:
    if "training" in model.stored:  # It is an export already.
        return model.stored
    record, result = model.folder.read(RECORD), model.folder.read(RESULT)
    if not record or not result:
        raise InputError(f"{model.folder.path} is not a finished run. Give a run folder.")
    training = {
        "run_id": record["id"],
        "version": result["provenance"]["versions"]["msda_dist"],
        "sources": record["config"]["data.sources"],
        "target": result["target"]["domain"],
        "target_accuracy": result["target"]["accuracy"],
        "validation_accuracy": result["validation"]["accuracy"],
        **{key: result[key] for key in ("method", "oracle", "steps", "warnings")},
    }
    return model.stored | {"training": training}
