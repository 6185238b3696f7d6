"""Sums over groups of rows, in time and memory that grow with the rows alone."""

import numpy as np
from scipy.sparse import csr_array


def one_hot(labels: np.ndarray, count: int) -> csr_array:
    """[rows, count]"""
    ones, starts = np.ones(len(labels), np.float32), np.arange(len(labels) + 1)
    return csr_array((ones, labels, starts), shape=(len(labels), count))


def sums_by(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """[count, width], from `values` [rows, width]."""
    return one_hot(labels, count).T @ values


def means_by(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """A group without a row has the mean 0."""
    sizes = np.bincount(labels, minlength=count).clip(1).astype(np.float32)
    return sums_by(labels, values, count) / sizes[:, None]


def rows_by(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each label that occurs, in the labels' order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
