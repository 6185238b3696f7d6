"""Scoring a model on the target and on the sources' hold-outs."""

from typing import Any

import numpy as np

from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import joined
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.outputs import ModelOutputs
from msda_dist.runs.accuracy import Confusion, accuracy
from msda_dist.runs.scores import label_free_scores, softmax
from msda_dist.runs.snapshots import Arrays

SCORED_IMAGES = 4096
"""The label-free scores read this many of the target's images at most."""


def evaluate(outputs: ModelOutputs, splits: Splits) -> dict[str, Any]:
    """The `target` and `validation` entries of a result."""
    target = outputs.of(splits.test, "labels", "predictions")
    confusion = Confusion(target, len(splits.classes))
    return {
        "target": {
            "domain": splits.test.domain,
            **_score(target),
            "labelled": int((target["labels"] != NO_LABEL).sum()),
            "mean_class_accuracy": confusion.mean_class_accuracy(),
            "classes": _by_class(confusion, splits.classes),
            **({"sites": _by_site(target, splits)} if len(splits.sites) > 1 else {}),
        },
        "validation": _validation(outputs, splits),
    }


def evaluate_with_scores(outputs: ModelOutputs, splits: Splits, all_scores: bool) -> dict[str, Any]:
    """As `evaluate`, with the label-free `scores` too."""
    outputs.keep(sample := splits.sample_of(splits.test, SCORED_IMAGES))
    result, rows = evaluate(outputs, splits), outputs.of(sample, "logits", "features")
    result["scores"] = outputs.inference.world.on_rank_zero(
        lambda: label_free_scores(
            softmax(rows["logits"]), rows["features"], result["validation"]["accuracy"], all_scores
        ),
        is_slow=True,
    )
    return result


def _validation(outputs: ModelOutputs, splits: Splits) -> dict[str, Any]:
    if not splits.validation:
        return {"accuracy": None, "count": 0, "domains": {}}
    rows, start, domains = outputs.of(joined(splits.validation), "labels", "predictions"), 0, {}
    for subset in splits.validation:
        domains[subset.domain] = _score(_rows(rows, slice(start, start + len(subset))))
        start += len(subset)
    return _score(rows) | {"domains": domains}


def _rows(rows: Arrays, which: slice | np.ndarray) -> Arrays:
    return {name: values[which] for name, values in rows.items()}


def _score(rows: Arrays) -> dict[str, Any]:
    return {"accuracy": accuracy(rows), "count": len(rows["labels"])}


def _by_site(rows: Arrays, splits: Splits) -> dict[str, Any]:
    found = {}
    for name, ids in splits.sites.items():
        of_site = _rows(rows, (ids.start <= rows["ids"]) & (rows["ids"] < ids.stop))
        balanced = Confusion(of_site, len(splits.classes)).mean_class_accuracy()
        found[name] = _score(of_site) | {"mean_class_accuracy": balanced}
    return found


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
