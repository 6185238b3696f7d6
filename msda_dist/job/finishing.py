"""After the last step: the final model, its scores, and its statistics."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from msda_dist.engine.evaluation import evaluate
from msda_dist.engine.inference import Inference, predicting
from msda_dist.engine.refitting import (
    is_worth_refitting,
    most_rows,
    outputs_of,
    refit,
    source_rows,
    sources_of,
)
from msda_dist.engine.statistics import measure_statistics, rows_for_statistics
from msda_dist.job.preparation import Prepared
from msda_dist.job.starting import names_of
from msda_dist.methods.base import Method
from msda_dist.models.backbone import main_backbone
from msda_dist.models.lora import merge_lora
from msda_dist.refitting.sources import Sources
from msda_dist.refitting.statistics import Statistics
from msda_dist.runs.accuracy import accuracy
from msda_dist.runs.folder import STATISTICS
from msda_dist.runs.stored_model import stored_model


class Finished(NamedTuple):
    scores: dict[str, Any]
    statistics: Statistics | None


def finish(method: Method, prepared: Prepared, inference: Inference) -> Finished:
    """Every rank calls this. It changes `method` into the model that is stored."""
    config, splits, world = prepared.config, prepared.splits, inference.world
    if config.model.lora:
        merge_lora(main_backbone(method).net)
    names = names_of(method, config, splits, inference)
    sources, domains = _sources(method, names, prepared, inference)
    refitted, is_asked_for = None, bool(config.train.refit or splits.given)
    if sources and config.refit:
        is_worth = partial(is_worth_refitting, sources)
        if is_asked_for or world.on_rank_zero(is_worth, has_deadline=True):
            refitted = refit(method, config.refit, sources, splits, inference)
    scores = evaluate(method, splits, inference)
    scores["refit"], statistics = refitted, None
    with predicting(method, world, full_precision=True):
        if sources:
            statistics = measure_statistics(method, sources, domains, splits, inference)
        if names is not None:
            scores["names"] = {"zero_shot_accuracy": _zero_shot(method, names, prepared, inference)}
            if sources and refitted:
                scores["names"]["trust"] = world.on_rank_zero(lambda: sources.trust)
    return Finished(scores, statistics)


def _sources(
    method: Method, names: np.ndarray | None, prepared: Prepared, inference: Inference
) -> tuple[Sources | None, tuple[str, ...]]:
    """They come with their names. A run without sources has only what its start remembers."""
    config, splits = prepared.config, prepared.splits
    if not splits.labelled:
        start = stored_model(config.model.pretrained)
        is_alike = start and start.description.classes == splits.classes
        known = Statistics.read(start.folder / STATISTICS) if start and is_alike else None
        return (known.classes.drawn(), known.sources) if known else (None, ())
    count = (most_rows if config.refit else rows_for_statistics)(len(splits.classes))
    with predicting(method, inference.world, full_precision=True):
        rows = source_rows(method, splits, inference, count)
    if not np.isfinite(rows["features"]).all():
        return None, ()
    domains = tuple(subset.domain for subset in splits.labelled[: len(splits.sources)])
    return sources_of(rows, splits.class_shares, names), domains


def _zero_shot(
    method: Method, names: np.ndarray, prepared: Prepared, inference: Inference
) -> float | None:
    """A backbone that has been trained is no longer the one that the names were made for."""
    if not main_backbone(method).is_frozen:
        return None
    weight = torch.from_numpy(names).to(inference.world.device, torch.float32)
    rows = inference.over(
        prepared.splits.test,
        lambda inputs: {
            "predictions": (outputs_of(method, inputs)["features"] @ weight.T).argmax(1)
        },
    )
    return accuracy(rows)
