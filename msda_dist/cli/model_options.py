"""How `predict` and `explain` load their model, and the check of a command's image paths."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from msda_dist.cli.arguments import add_image_options
from msda_dist.cli.steps import add_step, tell
from msda_dist.errors import InputError
from msda_dist.storage.files import typed_path

if TYPE_CHECKING:
    from msda_dist.serving.loading import LoadedModel


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    add_step(parser)
    add_image_options(parser)


def model_of(arguments: argparse.Namespace) -> "LoadedModel":
    from msda_dist.serving.loading import LoadedModel

    reading = {"levels": arguments.levels, "drop_alpha": arguments.drop_alpha}
    return LoadedModel(arguments.model, arguments.device, step=arguments.step, say=tell, **reading)


def existing_images(words: list[str]) -> list[Path]:
    paths = list(map(typed_path, words))
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give image files, or a folder of them.")
    return paths
