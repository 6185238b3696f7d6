"""The commands, as Python functions.

A fault in the input raises `InputError`, with the message that the command would print.
"""

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from msda_dist.config.resolving import as_overrides, config_from
from msda_dist.data.building import pipeline
from msda_dist.engine.hardware import cores
from msda_dist.errors import Failure, InputError
from msda_dist.job import training
from msda_dist.job.training import Run
from msda_dist.progress import no_progress
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.stored_run import Step
from msda_dist.serving import drifting, publishing, scoring
from msda_dist.serving.model import Model, Prediction
from msda_dist.storage.files import PathLike, typed_path
from msda_dist.storage.ownership import overwriting

__all__ = [
    "Failure",
    "InputError",
    "Model",
    "Prediction",
    "Run",
    "adapt",
    "build_shards",
    "drift",
    "evaluate",
    "export",
    "load_model",
    "train",
]


def adapt(
    folder: PathLike,
    target: str | Sequence[str],
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    start_from: PathLike | None = None,
    minutes: float | None = None,
    gentle: bool = False,
    labels: PathLike | None = None,
    more: int = 0,
    require: Mapping[str, float] | None = None,
    new_classes: Sequence[str] = (),
    max_ms: float | None = None,
    max_mb: float | None = None,
    columns: Mapping[str, str] | None = None,
    keep_labels: Collection[str] = (),
    levels: tuple[float, float] | None = None,
    drop_alpha: bool = False,
    name_encoding: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Do `msda adapt`, and return the content of `verdict.json`. `start_from` is `--from`.

    `require` maps metrics to values, as `--require` does. The verdict's `requirements` say
    whether they are met.
    """
    from msda_dist.adapt import folder as names
    from msda_dist.adapt import pipeline as steps
    from msda_dist.adapt.preparing import Request

    if more < 0 or not all(each is None or each > 0 for each in (minutes, max_ms, max_mb)):
        raise InputError("`minutes`, `max_ms` and `max_mb` must be above 0, and `more` 0 or above.")
    request = Request(
        typed_path(folder),
        target if isinstance(target, str) else ",".join(target),
        typed_path(out),
        as_overrides(settings or {}),
        gentle,
        minutes,
        _reading(columns, keep_labels, levels, drop_alpha, name_encoding),
        typed_path(labels) if labels else None,
        more,
        start_from,
        tuple(f"{metric}={value}" for metric, value in (require or {}).items()),
        (new_classes,) if isinstance(new_classes, str) else tuple(new_classes),
        max_ms,
        max_mb,
    )
    with overwriting(overwrite):
        steps.adapt(request, no_progress, partial(print, flush=True))
    return RunFolder(request.out).read(names.VERDICT) or {}


def drift(
    model: PathLike | Model,
    images: PathLike | Sequence[PathLike],
    site: str | None = None,
    *,
    name_encoding: str | None = None,
) -> dict[str, Any]:
    """Return what `msda drift --json` prints. `images` are as its IMAGES, or one table."""
    places = [images] if isinstance(images, str | os.PathLike) else images
    loaded = model if isinstance(model, Model) else Model(model)
    return drifting.check_drift(loaded, list(map(typed_path, places)), site, name_encoding)


def _reading(
    columns: Mapping[str, str] | None,
    kept: Collection[str],
    levels: tuple[float, float] | None,
    drop_alpha: bool,
    name_encoding: str | None,
) -> pipeline.Reading:
    names = [kept] if isinstance(kept, str) else kept
    return pipeline.Reading(columns or {}, names, levels, drop_alpha, name_encoding)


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
    name_encoding: str | None = None,
) -> dict[str, int]:
    """Do `msda shards build`, and return each domain's number of images. Notes become warnings."""
    built = pipeline.build_shards(
        source,
        out,
        size=size,
        benchmark=benchmark,
        domain=domain,
        images=images,
        unlabelled=[unlabelled] if isinstance(unlabelled, str) else unlabelled,
        rename=rename,
        reading=_reading(columns, keep_labels, levels, drop_alpha, name_encoding),
        workers=workers or cores(),
    )
    for note in (*(f"Skipped {line}" for line in built.skipped), *built.notes):
        warnings.warn(note, stacklevel=2)
    return {name: stored.count for name, stored in built.manifest.domains.items()}


def train(recipe: PathLike | None = None, settings: Mapping[str, Any] | None = None) -> Run:
    """Do `msda train`. `settings` has dotted keys, or sections as in a recipe."""
    return training.run(config_from(os.fspath(recipe) if recipe else None, settings or {}))


def load_model(
    folder: PathLike,
    device: str = "auto",
    *,
    levels: tuple[float, float] | None = None,
    drop_alpha: bool = False,
    step: Step = None,
) -> Model:
    """Load the model of a run folder or an export, on the device `cpu`, `cuda` or `auto`.

    `levels` and `drop_alpha` replace the model's own, as they do in `msda predict`. `step` is
    `--step`: a checkpoint's, or "best". A warning says which checkpoint is taken.
    """
    return Model(folder, device, levels=levels, drop_alpha=drop_alpha, step=step)


def evaluate(
    folder: PathLike,
    root: PathLike | None = None,
    domain: str | None = None,
    split: str | None = None,
    *,
    step: Step = None,
) -> dict[str, Any]:
    """Return the scores that `msda eval --json` prints."""
    return scoring.score(Model(folder, step=step), os.fspath(root) if root else None, domain, split)


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    register: str | None = None,
    uri: str | None = None,
    experiment: str | None = None,
    overwrite: bool = False,
    takes: str = "tensors",
    step: Step = None,
) -> str | None:
    """Do `msda export`. With `register`, return the model's address in MLflow."""
    with overwriting(overwrite):
        registry = (uri, experiment) if register else (None, None)
        return publishing.publish(run, out, register, *registry, takes, step=step)
