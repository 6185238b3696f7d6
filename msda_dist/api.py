"""The commands, as Python functions.

A fault in the input raises `InputError`, with the message that the command would print.
"""

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msda_dist.config.resolving import config_from
from msda_dist.data.building import pipeline
from msda_dist.engine.hardware import cores
from msda_dist.errors import Failure, InputError
from msda_dist.job import training
from msda_dist.job.training import Run
from msda_dist.serving import publishing, scoring
from msda_dist.serving.model import Model, Prediction
from msda_dist.storage.files import PathLike
from msda_dist.storage.ownership import overwriting

__all__ = [
    "Failure",
    "InputError",
    "Model",
    "Prediction",
    "Run",
    "build_shards",
    "evaluate",
    "export",
    "load_model",
    "train",
]


def build_shards(
    source: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    size: int | None = None,
    benchmark: str | None = None,
    domain: str | None = None,
    images: PathLike | None = None,
    unlabelled: Collection[str] = (),
    rename: Mapping[str, str] | None = None,
    workers: int | None = None,
    columns: Mapping[str, str] | None = None,
    keep_labels: Collection[str] = (),
    levels: tuple[float, float] | None = None,
    drop_alpha: bool = False,
) -> dict[str, int]:
    """Do `msda shards build`, and return each domain's number of images. Notes become warnings."""
    kept = [keep_labels] if isinstance(keep_labels, str) else keep_labels
    built = pipeline.build_shards(
        source,
        out,
        size=size,
        benchmark=benchmark,
        domain=domain,
        images=images,
        unlabelled=[unlabelled] if isinstance(unlabelled, str) else unlabelled,
        rename=rename,
        reading=pipeline.Reading(columns or {}, kept, levels, drop_alpha),
        workers=workers or cores(),
    )
    for note in (*(f"Skipped {line}" for line in built.skipped), *built.notes):
        warnings.warn(note, stacklevel=2)
    return {name: each.count for name, each in built.manifest.domains.items()}


def train(recipe: PathLike | None = None, settings: Mapping[str, Any] | None = None) -> Run:
    """Do `msda train`. `settings` has dotted keys, or sections as in a recipe."""
    return training.run(config_from(os.fspath(recipe) if recipe else None, settings or {}))


def load_model(folder: PathLike, device: str = "auto") -> Model:
    """Load the model of a run folder or an export, on the device `cpu`, `cuda` or `auto`."""
    return Model(folder, device)


def evaluate(
    folder: PathLike,
    root: PathLike | None = None,
    domain: str | None = None,
    split: str | None = None,
) -> dict[str, Any]:
    """Return the scores that `msda eval --json` prints."""
    return scoring.score(Model(folder), os.fspath(root) if root else None, domain, split)


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    register: str | None = None,
    uri: str | None = None,
    experiment: str | None = None,
    overwrite: bool = False,
) -> str | None:
    """Do `msda export`. With `register`, return the model's address in MLflow."""
    with overwriting(overwrite):
        return publishing.publish(run, out, register, *((uri, experiment) if register else ()))
