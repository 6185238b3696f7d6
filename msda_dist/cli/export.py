"""`msda export`"""

import argparse
from typing import Any

from msda_dist.cli.arguments import add_overwrite
from msda_dist.cli.steps import add_step


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a run's model for deployment",
        description="Write model.onnx, model.safetensors, model.json and a model card.",
    )
    add = parser.add_argument
    add("folder", metavar="RUN", help="a run or an export, in a folder or a bucket")
    add("--out", metavar="DIR", help="a folder or a bucket; an export to register needs none")
    add("--register", metavar="NAME", help="also register it in MLflow")
    add("--uri", help="default: MLFLOW_TRACKING_URI, else ./runs/mlflow.db")
    add("--experiment", help="to register it in (default: the run's tracking.experiment, or msda)")
    add(
        "--takes", default="tensors", choices=["tensors", "images"],
        help="`images`: the registered model takes files, and returns class names",
    )  # fmt: skip
    add_step(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.serving.publishing import publish

    registry = arguments.register, arguments.uri, arguments.experiment, arguments.takes
    publish(arguments.folder, arguments.out, *registry, say=print, step=arguments.step)
