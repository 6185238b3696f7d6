"""Scoring a model on the target and on the sources' hold-outs."""

from typing import Any

import numpy as np

from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.model_state import ModelState
from msda_dist.runs.accuracy import Confusion, accuracy
from msda_dist.runs.coverage import Coverage
from msda_dist.runs.scores import label_free_scores, softmax
from msda_dist.runs.snapshots import Arrays

SCORED_IMAGES = 4096
"""The label-free scores read this many of the target's images at most."""


def evaluate(model: ModelState) -> dict[str, Any]:
    """The `target` and `validation` entries of a result."""
    splits = model.cache.splits
    rows = predicted(model, splits.test)
    confusion = Confusion(rows, len(splits.classes))
    target = {
        "domain": splits.test.domain,
        **_score(rows),
        "labelled": int((rows["labels"] != NO_LABEL).sum()),
        "mean_class_accuracy": confusion.mean_class_accuracy(),
        "classes": _by_class(confusion, splits.classes),
    }
    if len(splits.sites) > 1:
        target["sites"] = {}
        for number, name in enumerate(splits.sites, len(splits.sources)):
            of_site = _rows(rows, rows["domains"] == number)
            balanced = Confusion(of_site, len(splits.classes)).mean_class_accuracy()
            target["sites"][name] = _score(of_site) | {"mean_class_accuracy": balanced}
    return {"target": target, "validation": _validation(model)}


def evaluate_with_scores(model: ModelState, all_scores: bool) -> dict[str, Any]:
    """As `evaluate`, with the label-free `scores` too."""
    splits = model.cache.splits
    sample = model.outputs(splits.sample_of(splits.test, SCORED_IMAGES))
    result = evaluate(model)
    arguments = softmax(sample.logits), sample.features, result["validation"]["accuracy"]
    result["scores"] = model.cache.inference.world.on_rank_zero(
        lambda: label_free_scores(*arguments, all_scores), is_slow=True
    )
    return result


def coverage_on_sources(model: ModelState) -> Coverage | None:
    """Call it before `evaluate`, which then finds these images' outputs in the cache."""
    splits = model.cache.splits
    if not any(map(len, splits.validation)):
        return None
    of_a_source = -(-SCORED_IMAGES // len(splits.validation))
    held_out = joined(subset.between(0, of_a_source) for subset in splits.validation)
    rows, target = map(model.outputs, (held_out, splits.sample_of(splits.test, SCORED_IMAGES)))
    of_target, confidences = (softmax(each.logits).max(1) for each in (target, rows))
    if not (np.isfinite(of_target).all() and np.isfinite(confidences).all()):
        return None
    is_wrong, groups = rows.predictions != rows.labels, splits.groups.of(held_out)
    return Coverage.measure("sources", of_target, confidences, is_wrong, groups)


def predicted(model: ModelState, subset: Subset) -> Arrays:
    _, labels, domains, _ = model.cache.index(subset)
    return {"labels": labels, "domains": domains, "predictions": model.predictions(subset)}


def _validation(model: ModelState) -> dict[str, Any]:
    if not (subsets := model.cache.splits.validation):
        return {"accuracy": None, "count": 0, "domains": {}}
    rows = predicted(model, joined(subsets))
    places = np.repeat(np.arange(len(subsets)), list(map(len, subsets)))
    domains = {subset.domain: _score(_rows(rows, places == n)) for n, subset in enumerate(subsets)}
    return _score(rows) | {"domains": domains}


def _rows(rows: Arrays, flags: np.ndarray) -> Arrays:
    return {name: values[flags] for name, values in rows.items()}


def _score(rows: Arrays) -> dict[str, Any]:
    return {"accuracy": accuracy(rows), "count": len(rows["labels"])}


def _by_class(confusion: Confusion, classes: tuple[str, ...]) -> dict[str, Any]:
    """An entry for each of the model's classes that has images."""
    return {
        classes[label]: {
            "accuracy": float(confusion.recalls[label]),
            "count": int(confusion.counts[label]),
            "predicted_as": confusion.predicted_as(label, classes),
        }
        for label in np.flatnonzero(confusion.counts).tolist()
    }
