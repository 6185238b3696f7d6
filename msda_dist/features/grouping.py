"""Shares, weights, sums and folds by label, in time and memory that grow only with the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array


def class_shares(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels, minlength=classes) / len(labels)


def shares_by_name(labels: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    """The share of each class that occurs, the largest first."""
    present, counts = np.unique(labels, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return {classes[present[n]]: float(counts[n] / len(labels)) for n in order}


def total_variation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(one - other).sum() / 2)


def balanced_weights(labels: np.ndarray, min_count: float = 1) -> np.ndarray:
    """Row weights that sum to 1, equally by class. A class under `min_count` rows weighs less."""
    weights = 1 / np.maximum(np.bincount(labels), min_count)[labels]
    return weights / weights.sum()


def stratified_folds(
    labels: np.ndarray, count: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each row's fold. Unlike scikit-learn's, it takes classes with fewer rows than folds.

    Rows with the same value in `groups` share a fold, so with few groups some folds stay empty.
    If all rows are of one group, it is divided, since nothing else would be left to fit on.
    """
    if groups is None or len(np.unique(groups)) in (1, len(labels)):
        return np.argsort(np.argsort(labels, kind="stable")) % count
    totals, folds = np.bincount(labels), np.empty(len(labels), int)
    filled, sizes = np.zeros((count, len(totals))), np.zeros(count, int)
    # The largest group first, each to the fold that has the smallest share of its classes so far.
    for rows in sorted(rows_by(groups), key=len, reverse=True):
        classes, counts = np.unique(labels[rows], return_counts=True)
        shares = counts / totals[classes]
        folds[rows] = fold = np.lexsort((sizes, filled[:, classes] @ shares))[0]
        filled[fold, classes] += shares
        sizes[fold] += len(rows)
    return folds


def one_hot(labels: np.ndarray, count: int) -> csr_array:
    """[rows, count]"""
    ones, starts = np.ones(len(labels), np.float32), np.arange(len(labels) + 1)
    return csr_array((ones, labels, starts), shape=(len(labels), count))


def sums_by(labels: np.ndarray, values: Any, count: int) -> Any:
    """[count, width], from dense or sparse `values` [rows, width]."""
    return one_hot(labels, count).T @ values


def means_by(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """A label without a row has the mean 0."""
    sizes = np.bincount(labels, minlength=count).clip(1).astype(np.float32)
    return sums_by(labels, values, count) / sizes[:, None]


def rows_by(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each label that occurs, in the labels' order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(labels[order[1:]] != labels[order[:-1]]) + 1)
