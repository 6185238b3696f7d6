"""Scores of a model that need no target labels. Higher is better; none is target accuracy."""

import warnings

import numpy as np
import torch

COSTLY_ABOVE_CLASSES = 500
"""BNM's singular values and ClassAMI's k-means take time that grows with the classes squared."""


def softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).softmax(1).float().numpy()


def label_free_scores(
    probabilities: np.ndarray,
    features: np.ndarray,
    validation: float | None,
    all_scores: bool = False,
) -> dict[str, float]:
    """The scores of a single run, from the target's [rows, classes] and [rows, width]."""
    scores = {} if validation is None else {"source_validation": validation}
    if np.isfinite(probabilities).all() and np.isfinite(features).all():
        p = probabilities.astype(np.float64)
        scores["infomax"] = _entropy(p.mean(0)) - _entropy(p).mean()
        if all_scores or p.shape[1] <= COSTLY_ABOVE_CLASSES:
            scores["bnm"] = np.linalg.norm(p, "nuc") / len(p)
            scores["class_ami"] = _class_ami(p, features.astype(np.float32))
    return {name: round(float(value), 6) for name, value in scores.items()}


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    return torch.special.entr(torch.from_numpy(probabilities)).sum(-1).numpy()


def _class_ami(probabilities: np.ndarray, features: np.ndarray) -> float:
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_mutual_info_score

    with warnings.catch_warnings(action="ignore"):  # Collapsed features fill too few clusters.
        clusters = KMeans(min(probabilities.shape), n_init=3, random_state=0).fit_predict(features)
        predictions = probabilities.argmax(1)
        # Two partitions into a single part agree perfectly, which must not count as a good score.
        is_collapsed = len(np.unique(predictions)) == 1
        return 0.0 if is_collapsed else adjusted_mutual_info_score(clusters, predictions)
