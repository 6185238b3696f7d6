"""Registering an export in MLflow, as an ONNX model or as one that takes image files."""

import io
import re
import shutil
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib.metadata import requires, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import msda_dist
from msda_dist.errors import Failure, InputError, first_line
from msda_dist.runs.folder import MODEL, RunFolder
from msda_dist.runs.mlflow_client import connect, library
from msda_dist.runs.mlflow_mirror import Mirror, explained, find_anywhere
from msda_dist.runs.settings import TrackingSettings
from msda_dist.runs.tracking import NOT_INSTALLED, tracking_uri
from msda_dist.serving import image_model
from msda_dist.serving.exporting import CARD, FILES, ONNX, ONNX_DATA
from msda_dist.serving.onnx_file import FAMILIARITY, INPUT, output_names
from msda_dist.storage import urls
from msda_dist.storage.links import path_inside
from msda_dist.storage.upgrades.models import upgrade_export

TAKES = TENSORS, IMAGES = "tensors", "images"

_METADATA = "classes", "preprocessing", "verdict"


def registry_uri(uri: str | None) -> str:
    if find_spec("mlflow") is None:
        raise InputError(NOT_INSTALLED)
    return tracking_uri(TrackingSettings(uri=uri))


def upload_run(run: Path, uri: str, experiment: str | None) -> None:
    """Give the store the run that made a model, unless it has it. `register` reports any fault."""
    with suppress(Failure), explained(uri):
        mirror = Mirror(RunFolder(run), uri, experiment)
        if not find_anywhere(connect(uri, mirror.experiment)[0], mirror.identity):
            mirror.sync(ended=True)


def register(export: Path, name: str, uri: str, experiment_name: str, takes: str) -> str:
    """Return the address that `mlflow.pyfunc.load_model` takes."""
    mlflow, stored = library(), RunFolder(export).read(MODEL)
    assert stored
    description = upgrade_export(stored)
    metadata = {key: description[key] for key in _METADATA if key in description}
    log_model = _log_image_model if takes == IMAGES else _log_onnx
    previous = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    try:
        client, experiment = connect(uri, experiment_name)
        mlflow.set_tracking_uri(uri)
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),  # MLflow's messages repeat the URI, with any password.
            redirect_stderr(io.StringIO()),
            mlflow.start_run(experiment_id=experiment, run_name=f"export of {name}"),
        ):
            mlflow.set_tag("msda.exported_from", description["training"]["run_id"])
            mlflow.log_artifact(str(export / CARD))
            common = {"name": "model", "registered_model_name": name, "metadata": metadata}
            logged = log_model(mlflow, export, description, **common)
            metrics = _metrics(description)
            mlflow.log_metrics(metrics)
            for key, value in (_tags(description) | metrics).items():
                client.set_model_version_tag(name, logged.registered_model_version, key, str(value))
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        raise Failure(
            f"The export is in {export}, but {urls.public(uri)} did not register it "
            f"({urls.scrub(first_line(error), uri)}). Check the address, the name and "
            "--experiment."
        ) from None
    finally:
        mlflow.set_tracking_uri(previous)
    return f"models:/{name}/{logged.registered_model_version}"


def _tags(description: dict[str, Any]) -> dict[str, Any]:
    tags = {"target_labels": description["training"]["target_labels"]}
    if verdict := description.get("verdict"):
        tags |= {"verdict": verdict["verdict"], "usable": str(verdict["usable"]).lower()}
        if verdict["status"]:
            tags["status"] = verdict["status"]
    return tags


def _metrics(description: dict[str, Any]) -> dict[str, float]:
    verdict = description.get("verdict") or {}
    metrics: dict[str, float] = {}
    if estimate := verdict.get("estimate"):
        metrics |= {f"estimate/{key}": estimate[key] for key in ("accuracy", "low", "high")}
    if measured := verdict.get("measured"):
        metrics["measured/accuracy"] = measured["accuracy"]["value"]
        metrics["measured/labelled"] = measured["labelled"]
        metrics |= {f"measured/{end}": measured["accuracy"][end] for end in ("low", "high")}
    return metrics


def _log_onnx(mlflow: Any, export: Path, description: dict[str, Any], **common: Any) -> Any:
    import onnx

    def tensor(name: str, *shape: int) -> Any:
        return mlflow.types.TensorSpec(np.dtype("float32"), (-1, *shape), name)

    preprocessing, classes = description["preprocessing"], len(description["classes"])
    inputs = [tensor(INPUT, 3, preprocessing["height"], preprocessing["width"])]
    outputs = [
        tensor(name) if name == FAMILIARITY else tensor(name, classes)
        for name in output_names("statistics" in description)
    ]
    return mlflow.onnx.log_model(
        onnx.load(export / ONNX),
        signature=mlflow.models.ModelSignature(*map(mlflow.types.Schema, (inputs, outputs))),
        pip_requirements=[f"{name}=={version(name)}" for name in ("onnx", "onnxruntime")],
        save_as_external_data="data" in (description["onnx"] or {}),
        **common,
    )


def _log_image_model(mlflow: Any, export: Path, description: dict[str, Any], **common: Any) -> Any:
    """This package goes with the model, so that the server reads images as `msda predict` does."""
    types, columns = mlflow.types, image_model.output_types("statistics" in description)
    signature = mlflow.models.ModelSignature(
        types.Schema([types.ColSpec("binary", image_model.INPUT)]),
        types.Schema([types.ColSpec(kind, name) for name, kind in columns.items()]),
        types.ParamSchema([types.ParamSpec("unknown", "double", 0.0)]),
    )
    core = [line for line in requires("msda_dist") or () if ";" not in line]
    needed = [re.split(r"[^\w.-]", line)[0] for line in core]
    if find_spec("pillow_heif"):  # The server reads HEIC if this machine does.
        needed = sorted({*needed, "pillow-heif"})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "export")
        folder.mkdir()
        for file in (path_inside(export, name) for name in FILES if name not in (ONNX, ONNX_DATA)):
            if file.exists():
                shutil.copy(file, folder)
        return mlflow.pyfunc.log_model(
            loader_module=image_model.__name__,
            data_path=str(folder),
            code_paths=list(msda_dist.__path__),
            signature=signature,
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
            **common,
        )
