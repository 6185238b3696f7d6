"""The target's labels that a user hands over for training, and guesses that balance its batches."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msda_dist.data.loading.label_files import StoredImages, read_guesses, read_labels
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import Store
from msda_dist.errors import InputError
from msda_dist.randomness import permutation

OTHER = "other"
"""The label of an image that is in none of the classes."""
_MAX_REPEATS = 20
"""Balancing draws an image at most this many times in a pass."""


def given_labels(
    store: Store,
    target: Subset,
    settings: DataSettings,
    classes: Sequence[str],
    label_map: Sequence[int],
    seed: int,
) -> dict[int, int]:
    """Return the model's label for each target row whose label may be trained on."""
    if settings.target_labels and settings.target_shots:
        raise InputError("Set data.target_labels or data.target_shots, not both.")
    if settings.target_labels:
        path = Path(settings.target_labels)
        labels = read_labels(path, StoredImages(store, target), [*classes, OTHER])
        labels = {row: label for row, label in labels.items() if label < len(classes)}
        if not labels:
            raise InputError(f"{path} has no labels. Fill in its column `label`.")
        return labels
    if not settings.target_shots:
        return {}
    true_labels = np.array([*label_map, -1])[store.rows(target)["label"]]
    order = permutation(len(true_labels), seed, "target shots")
    shots = (order[true_labels[order] == n][: settings.target_shots] for n in range(len(classes)))
    labels = {int(row): int(true_labels[row]) for rows in shots for row in rows}
    if not labels:
        raise InputError(
            f"data.target_shots takes labels from the shards, where '{target.domain}' has none. "
            "Give a table as data.target_labels."
        )
    return labels


def guessed_classes(
    store: Store, target: Subset, path: Path, classes: Sequence[str]
) -> list[tuple[Subset, int]]:
    """The target's images by guessed class, each with its share of the draws."""
    guesses = np.full(len(target), -1)
    images = StoredImages(store, target)
    for row, label in read_guesses(path, images, classes).items():
        guesses[row] = label
    groups = [target.where(guesses == label) for label in np.unique(guesses)]
    even = -(-len(target) // len(groups))
    return [(group, min(even, _MAX_REPEATS * len(group))) for group in groups]
