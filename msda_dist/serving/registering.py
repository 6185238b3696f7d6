"""Registering an export in MLflow, as an ONNX model or as one that takes image files."""

import io
import re
import shutil
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import requires, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import msda_dist
from msda_dist.errors import Failure, InputError, first_line
from msda_dist.runs.folder import MODEL, RunFolder
from msda_dist.runs.mlflow_client import connect, library
from msda_dist.runs.settings import TrackingSettings
from msda_dist.runs.tracking import NOT_INSTALLED, tracking_uri
from msda_dist.serving import image_model
from msda_dist.serving.exporting import CARD, FILES, ONNX, ONNX_DATA
from msda_dist.serving.onnx_file import INPUT, OUTPUTS
from msda_dist.storage import urls
from msda_dist.storage.links import path_inside

TAKES = TENSORS, IMAGES = "tensors", "images"

_METADATA = "classes", "preprocessing", "verdict"


def registry_uri(uri: str | None) -> str:
    if find_spec("mlflow") is None:
        raise InputError(NOT_INSTALLED)
    return tracking_uri(TrackingSettings(uri=uri))


def register(export: Path, name: str, uri: str, experiment_name: str, takes: str) -> str:
    """Returns the address that `mlflow.pyfunc.load_model` takes."""
    mlflow, description = library(), RunFolder(export).read(MODEL)
    assert description
    previous = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    try:
        client, experiment = connect(uri, experiment_name)
        mlflow.set_tracking_uri(uri)
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),  # Its messages repeat the URI, with any password.
            redirect_stderr(io.StringIO()),
            mlflow.start_run(experiment_id=experiment, run_name=f"export of {name}"),
        ):
            mlflow.set_tag("msda.exported_from", description["training"]["run_id"])
            mlflow.log_artifact(str(export / CARD))
            logged = (_log_files if takes == IMAGES else _log_onnx)(
                mlflow, export, description, name
            )
            mlflow.log_metrics(numbers := _numbers(description))
            for key, value in (_tags(description) | numbers).items():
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


def _metadata(description: dict[str, Any]) -> dict[str, Any]:
    return {key: description[key] for key in _METADATA if key in description}


def _tags(description: dict[str, Any]) -> dict[str, Any]:
    tags = {"target_labels": description["training"].get("target_labels", 0)}
    if verdict := description.get("verdict"):
        tags |= {"verdict": verdict["verdict"], "usable": str(verdict["usable"]).lower()}
        if "status" in verdict:
            tags["status"] = verdict["status"]
    return tags


def _numbers(description: dict[str, Any]) -> dict[str, float]:
    if not (verdict := description.get("verdict")):
        return {}
    numbers = {}
    if estimate := verdict["estimate"]:
        numbers = {f"estimate/{key}": estimate[key] for key in ("accuracy", "low", "high")}
    if measured := verdict["measured"]:
        accuracy = measured["accuracy"]
        numbers |= {
            "measured/accuracy": accuracy["value"],
            "measured/labelled": measured["labelled"],
        }
        numbers |= {f"measured/{end}": accuracy[end] for end in ("low", "high")}
    return numbers


def _log_onnx(mlflow: Any, export: Path, description: dict[str, Any], name: str) -> Any:
    import onnx

    def schema(shapes: dict[str, tuple[int, ...]]) -> Any:
        spec, dtype = mlflow.types.TensorSpec, np.dtype("float32")
        return mlflow.types.Schema([spec(dtype, (-1, *own), each) for each, own in shapes.items()])

    steps, by_class = description["preprocessing"], (len(description["classes"]),)
    shapes = [by_class, by_class, *[()] * ("statistics" in description)]
    return mlflow.onnx.log_model(
        onnx.load(export / ONNX),
        name="model",
        registered_model_name=name,
        signature=mlflow.models.ModelSignature(
            schema({INPUT: (3, steps["height"], steps["width"])}),
            schema(dict(zip(OUTPUTS, shapes, strict=False))),
        ),
        metadata=_metadata(description),
        pip_requirements=[f"{each}=={version(each)}" for each in ("onnx", "onnxruntime")],
        save_as_external_data="data" in description.get("onnx", {}),
    )


def _log_files(mlflow: Any, export: Path, description: dict[str, Any], name: str) -> Any:
    """This package goes with the model, so that the server reads images exactly as we do."""
    types = mlflow.types
    columns = {"class": "string", "confidence": "double"}
    columns |= {"familiarity": "double"} if "statistics" in description else {}
    signature = mlflow.models.ModelSignature(
        types.Schema([types.ColSpec("binary", image_model.INPUT)]),
        types.Schema(
            [types.ColSpec(kind, n) for n, kind in (columns | {"status": "string"}).items()]
        ),
        types.ParamSchema([types.ParamSpec("unknown", "double", 0.0)]),
    )
    needed = [
        re.split(r"[^\w.-]", each)[0] for each in requires("msda_dist") or () if ";" not in each
    ]
    if find_spec("pillow_heif"):  # The server reads HEIC if this machine does.
        needed = sorted({*needed, "pillow-heif"})
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "export")).mkdir()
        for file in (path_inside(export, each) for each in FILES if each not in (ONNX, ONNX_DATA)):
            if file.exists():
                shutil.copy(file, folder)
        return mlflow.pyfunc.log_model(
            name="model",
            registered_model_name=name,
            loader_module=image_model.__name__,
            data_path=str(folder),
            code_paths=list(msda_dist.__path__),
            signature=signature,
            metadata=_metadata(description),
            pip_requirements=[f"{each}=={version(each).partition('+')[0]}" for each in needed],
        )
