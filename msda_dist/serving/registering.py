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
from msda_dist.runs.mlflow_client import connect, explained, find_anywhere, library
from msda_dist.runs.mlflow_mirror import Mirror
from msda_dist.runs.mlflow_record import escaped, page_of
from msda_dist.runs.settings import TrackingSettings
from msda_dist.runs.tracking import NOT_INSTALLED, tracking_uri
from msda_dist.serving import image_model
from msda_dist.serving.exporting import CARD, FILES, ONNX, ONNX_DATA
from msda_dist.serving.onnx_file import FAMILIARITY, INPUT, output_names
from msda_dist.storage import urls
from msda_dist.storage.links import path_inside
from msda_dist.storage.upgrades.models import upgrade_export

TAKES = TENSORS, IMAGES = "tensors", "images"

_SCORED = "target", "validation"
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
    """Return the address that `mlflow.pyfunc.load_model` takes.

    The model's source is the run that trained it. Its figures go to a run of the export, because
    a checkpoint or a refitted model does not have those of that run.
    """
    mlflow, stored = library(), RunFolder(export).read(MODEL)
    assert stored
    description = upgrade_export(stored)
    training, metrics = description["training"], _metrics(description)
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
            mlflow.start_run(experiment_id=experiment, run_name=f"export of {name}") as exporting,
        ):
            mlflow.set_tag("msda.exported_from", training["run_id"])
            mlflow.log_artifact(str(export / CARD))
            trainer = find_anywhere(client, training["run_id"])
            source, step = trainer or exporting, training["steps"]
            model_id = client.create_logged_model(
                experiment, "model", source.info.run_id, params=source.data.params
            ).model_id
            logged = log_model(mlflow, export, description, model_id=model_id, metadata=metadata)
            client.finalize_logged_model(model_id, "READY")
            mlflow.log_metrics(metrics, step, model_id=model_id)
            if trainer:
                output = mlflow.entities.LoggedModelOutput(model_id, step)
                client.log_outputs(trainer.info.run_id, [output])
            if not _is_registered(client, name):
                client.create_registered_model(name)
            number = client.create_model_version(
                name,
                logged.model_uri,
                source.info.run_id,
                {key: str(value) for key, value in (_tags(description) | metrics).items()},
                description=_in_words(description, trainer),
                model_id=model_id,
            ).version
    except Exception as error:  # MLflow passes on the errors of whichever store it uses.
        raise Failure(
            f"The export is in {export}, but {urls.public(uri)} did not register it "
            f"({urls.scrub(first_line(error), uri)}). Check the address, the name and "
            "--experiment."
        ) from None
    finally:
        mlflow.set_tracking_uri(previous)
    return f"models:/{name}/{number}"


def _is_registered(client: Any, name: str) -> bool:
    try:
        return bool(client.get_registered_model(name))
    except library().MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False


def _in_words(description: dict[str, Any], trainer: Any | None) -> str:
    training = description["training"]
    what = escaped(f"{training['method']} to {training['target']}")
    when = "the checkpoint at step" if "checkpoint" in description else "after step"
    text = f"{what}, {when} {training['steps']:,}"
    if trainer:
        return f"{text} of [its training run]({page_of(trainer)})."
    return f"{text}. Its training run, {training['run_id']}, was not in this store."


def _tags(description: dict[str, Any]) -> dict[str, Any]:
    tags = {"target_labels": description["training"]["target_labels"]}
    if verdict := description.get("verdict"):
        tags |= {"verdict": verdict["verdict"], "usable": str(verdict["usable"]).lower()}
        if verdict["status"]:
            tags["status"] = verdict["status"]
    return tags


def _metrics(description: dict[str, Any]) -> dict[str, float]:
    verdict = description.get("verdict") or {}
    training = description["training"]
    scores = {f"{part}/accuracy": training.get(f"{part}_accuracy") for part in _SCORED}
    metrics = {key: value for key, value in scores.items() if value is not None}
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
        types.ParamSchema(
            [
                *(types.ParamSpec(name, "double", 0.0) for name in image_model.SHARES),
                types.ParamSpec("probabilities", "boolean", False),
            ]
        ),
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
