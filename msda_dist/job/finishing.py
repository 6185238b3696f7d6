"""After the last step: the final model, its scores, and its statistics."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from msda_dist.engine.evaluation import evaluate_with_scores
from msda_dist.engine.outputs import ModelOutputs
from msda_dist.engine.refitting import (
    is_worth_refitting,
    most_rows,
    refit,
    source_sample,
    sources_of,
)
from msda_dist.engine.statistics import rows_for_statistics, statistics_of, target_sample
from msda_dist.features.sources import Sources
from msda_dist.job.preparation import Prepared
from msda_dist.job.starting import names_of
from msda_dist.models.backbone import main_backbone
from msda_dist.models.lora import merge_lora
from msda_dist.monitoring.statistics import Statistics
from msda_dist.runs.accuracy import accuracy
from msda_dist.runs.folder import STATISTICS
from msda_dist.runs.stopwatch import Stopwatch
from msda_dist.runs.stored_model import stored_model

_ROWS_AT_ONCE = 8192


class Finished(NamedTuple):
    scores: dict[str, Any]
    statistics: Statistics | None


def finish(outputs: ModelOutputs, prepared: Prepared, stopwatch: Stopwatch) -> Finished:
    """Every rank calls this. It changes `outputs.network` into the model that is stored."""
    config, splits, world = prepared.config, prepared.splits, outputs.inference.world
    stopwatch.switch("refit" if config.refit else "statistics")
    if config.model.lora:
        merge_lora(main_backbone(outputs.network).net)
    names = names_of(outputs.network, config, splits, outputs.inference)
    sources, domains = None, tuple[str, ...]()
    if config.refit or config.run.statistics:
        sources, domains = _sources(outputs, names, prepared)
    refitted, is_asked_for = None, bool(config.train.refit or splits.given)
    if sources and config.refit:
        is_worth = partial(is_worth_refitting, sources)
        if is_asked_for or world.on_rank_zero(is_worth, is_slow=True):
            refitted = refit(outputs, config.refit, sources, splits)

    stopwatch.switch("evaluation")
    if config.run.statistics:
        sample = target_sample(splits)
        outputs.keep(sample.where(np.isin(sample.sample_ids(), splits.test.sample_ids())))
    scores = evaluate_with_scores(outputs, splits, config.run.all_scores)
    scores["refit"] = refitted
    if names is not None:
        scores["names"] = {"zero_shot_accuracy": _zero_shot(outputs, names, prepared)}
        if sources and refitted:
            scores["names"]["trust"] = world.on_rank_zero(lambda: sources.trust)

    stopwatch.switch("statistics")
    if sources and config.run.statistics:
        return Finished(scores, statistics_of(outputs, sources, domains, splits))
    return Finished(scores, None)


def _sources(
    outputs: ModelOutputs, names: np.ndarray | None, prepared: Prepared
) -> tuple[Sources | None, tuple[str, ...]]:
    """They come with their names. A run without sources has only what its start remembers."""
    config, splits = prepared.config, prepared.splits
    if not splits.labelled:
        start = stored_model(config.model.pretrained)
        is_alike = start and start.description.classes == splits.classes
        known = Statistics.read(start.folder / STATISTICS) if start and is_alike else None
        return (known.classes.drawn(), known.sources) if known else (None, ())
    count = (most_rows if config.refit else rows_for_statistics)(len(splits.classes))
    rows = source_sample(outputs, splits, count)
    if not np.isfinite(rows["features"]).all():
        return None, ()
    domains = tuple(subset.domain for subset in splits.labelled[: len(splits.sources)])
    return sources_of(rows, splits.class_shares, names), domains


def _zero_shot(outputs: ModelOutputs, names: np.ndarray, prepared: Prepared) -> float | None:
    """A backbone that has been trained is no longer the one that the names were made for."""
    if not main_backbone(outputs.network).is_frozen:
        return None
    test, labels, predictions = prepared.splits.test, [], []
    for start in range(0, len(test), _ROWS_AT_ONCE):
        rows = outputs.of(test.between(start, start + _ROWS_AT_ONCE), "labels", "plain_features")
        labels.append(rows["labels"])
        predictions.append((rows["plain_features"] @ names.T).argmax(1))
    return accuracy({"labels": np.concatenate(labels), "predictions": np.concatenate(predictions)})
