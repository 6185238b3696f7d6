"""Fitting a linear classifier to the sources and to the target's pseudo-labels, in rounds."""

from collections.abc import Mapping, Sequence

import numpy as np

from msda_dist.features.grouping import balanced_weights, rows_by
from msda_dist.features.linear import Linear
from msda_dist.features.target import TargetFeatures

Labels = Mapping[int, int]
"""The class of some of the target's rows, by row."""
WeightedRows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Features, labels and weights."""


def self_train(
    target: TargetFeatures,
    head: Linear,
    offset: np.ndarray,
    labels: Labels,
    labelled: Sequence[WeightedRows] = (),
) -> Linear:
    """Improve `head`. Any true `labels` are also given as `labelled` rows, which join each fit."""
    for _ in range(target.sources.options.rounds):
        rows, classes = _pseudo_labels(target, head, labels)
        if len(rows):
            pseudo_labelled = weighted_rows(target, offset, rows, classes)
            head = fit_with_sources(target, offset, [*labelled, pseudo_labelled])
    return head


def weighted_rows(
    target: TargetFeatures,
    offset: np.ndarray,
    rows: np.ndarray,
    classes: np.ndarray,
    weight: float = 1,
) -> WeightedRows:
    """Classes weigh equally, but for those with under half of an even share of the rows."""
    min_count = len(classes) / target.sources.classes / 2
    return target.features[rows] - offset, classes, weight * balanced_weights(classes, min_count)


def fit_with_sources(
    target: TargetFeatures, offset: np.ndarray, parts: Sequence[WeightedRows]
) -> Linear:
    sources = target.sources
    columns = zip((sources.centred, sources.labels, sources.weights), *parts, strict=True)
    return sources.fit(*map(np.concatenate, columns)).after_subtracting(offset)


def _pseudo_labels(
    target: TargetFeatures, head: Linear, labels: Labels
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their classes: the most confident of each class, among those whose neighbours agree.

    Probabilities lean towards the predicted shares, which keeps a common class out of a rare one.
    """
    probabilities = head.probabilities(target.features)
    counts = np.bincount(probabilities.argmax(1), minlength=probabilities.shape[1])
    probabilities *= np.sqrt(counts + 1, dtype=np.float32)
    probabilities /= probabilities.sum(1, keepdims=True)
    probabilities[list(labels)] = 0
    probabilities[list(labels), list(labels.values())] = 1
    propagated = target.graph.propagate(probabilities)
    classes, confidences = propagated.argmax(1), propagated.max(1)
    agreed = np.flatnonzero((classes == probabilities.argmax(1)) & target.inliers)
    ranked = agreed[np.argsort(-confidences[agreed], kind="stable")]
    by_class = [ranked[places] for places in rows_by(classes[ranked])]
    share = target.sources.options.pseudo_label_share
    rows = np.concatenate(
        [of_class[: int(np.ceil(share * len(of_class)))] for of_class in by_class]
    )
    return rows, classes[rows]
