"""Scoring a model, in full precision, on the target and on the sources' hold-outs."""

from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.loading.splits import Splits, first_of_each
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.inference import Inference, concatenated, predicting
from msda_dist.methods.base import Method
from msda_dist.runs.accuracy import Confusion, accuracy
from msda_dist.runs.scores import label_free_scores
from msda_dist.runs.snapshots import Arrays

SCORED_IMAGES = 4096
"""The label-free scores read this many of the target's images at most."""


def evaluate(method: Method, splits: Splits, inference: Inference) -> dict[str, Any]:
    """The `target`, `validation` and `scores` entries of a result."""

    def predictions(images: Tensor) -> dict[str, Tensor]:
        return {"predictions": method.predict(images)[0].argmax(1)}

    def in_detail(images: Tensor) -> dict[str, Tensor]:
        logits, features = method.predict(images)
        rows = {"probabilities": logits.softmax(1), "features": features.float()}
        return rows | {"predictions": logits.argmax(1)}

    with predicting(method, inference.world, full_precision=True):
        is_first = first_of_each(splits.sites_of(splits.test), SCORED_IMAGES)
        target = first = inference.over(splits.test.where(is_first), in_detail)
        if len(rest := splits.test.where(~is_first)):
            target = concatenated([inference.over(rest, predictions), first])
        held_out = {each.domain: inference.over(each, predictions) for each in splits.validation}
    validation: dict[str, Any] = {"accuracy": None, "count": 0}
    if held_out:
        validation = _score(concatenated(list(held_out.values())))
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
        "validation": validation | {"domains": {n: _score(rows) for n, rows in held_out.items()}},
        "scores": inference.world.on_rank_zero(
            lambda: label_free_scores(
                first["probabilities"], first["features"], validation["accuracy"]
            )
        ),
    }


def _score(rows: Arrays) -> dict[str, Any]:
    return {"accuracy": accuracy(rows), "count": len(rows["labels"])}


def _by_site(rows: Arrays, splits: Splits) -> dict[str, Any]:
    found = {}
    for name, ids in splits.sites.items():
        is_own = (ids.start <= rows["ids"]) & (rows["ids"] < ids.stop)
        own = {key: rows[key][is_own] for key in ("labels", "predictions")}
        balanced = Confusion(own, len(splits.classes)).mean_class_accuracy()
        found[name] = _score(own) | {"mean_class_accuracy": balanced}
    return found


def _by_class(confusion: Confusion, classes: tuple[str, ...]) -> dict[str, Any]:
    found = {}
    for label in np.flatnonzero(confusion.counts):
        counts = confusion.matrix[label]
        commonest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        found[classes[label]] = {
            "accuracy": float(confusion.recalls[label]),
            "count": int(counts.sum()),
            "predicted_as": {classes[each]: int(counts[each]) for each in commonest_first},
        }
    return found
