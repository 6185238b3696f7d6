"""`msda export`"""

import argparse
from pathlib import Path
from typing import Any

from msda_dist.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a run's model for deployment",
        description="Write model.onnx, model.safetensors, model.json and a model card.",
    )
    parser.add_argument("folder", metavar="RUN", help="a finished run's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--register", metavar="NAME", help="also register it in MLflow")
    parser.add_argument("--uri", help="default: MLFLOW_TRACKING_URI, else ./runs/mlflow.db")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.uri and not arguments.register:
        raise InputError("--uri says where to register the model. Add --register NAME.")
    from msda_dist.serving import exporting, registering
    from msda_dist.storage.urls import public

    uri = registering.registry_uri(arguments.uri) if arguments.register else ""
    difference = exporting.export(arguments.folder, arguments.out)
    print(f"The model is in {arguments.out}. onnxruntime agrees with torch to {difference:.0e}.")
    if arguments.register:
        address = registering.register(arguments.out, arguments.register, uri)
        print(f"Registered as {address} in {public(uri)}")
