"""How well a model ranks each class's images first, whatever its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import precision_recall_curve, roc_auc_score

from msda_dist.adapt.scores import Interval
from msda_dist.settings import Values

RECALLS = np.linspace(0.05, 1, 20)
_POSSIBLE = np.linspace(0, 1, 1001)


@dataclass(frozen=True)
class Ranking:
    auroc: Interval
    precisions: list[float]
    """The best precision of any threshold that reaches each of `RECALLS`."""

    def to_json(self) -> Values:
        curve = {"recall": RECALLS.round(2).tolist(), "precision": self.precisions}
        return {"auroc": self.auroc._asdict(), "curve": curve}


def rankings(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: Sequence[str]
) -> dict[str, Ranking]:
    """Each class against the rest, on weighted images. A class needs labels on both sides."""
    scores, found = log_softmax(logits.astype(float), 1), {}
    for label, name in enumerate(classes):
        is_positive = labels == label
        if is_positive.any() and not is_positive.all():
            auroc = float(roc_auc_score(is_positive, scores[:, label], sample_weight=weights))
            precision, recall, _ = precision_recall_curve(
                is_positive, scores[:, label], sample_weight=weights
            )
            curve = [float(precision[recall >= level - 1e-9].max()) for level in RECALLS]
            sizes = (_effective_size(weights[side]) for side in (is_positive, ~is_positive))
            found[name] = Ranking(_with_interval(auroc, *sizes), curve)
    return found


def _effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _with_interval(auroc: float, positives: float, negatives: float) -> Interval:
    """Newcombe's (2006) score interval, which has a width even if the ranking is perfect."""
    true = _POSSIBLE
    overlap = (1 - true) / (2 - true) + true / (1 + true)
    pairs = 1 + ((positives + negatives) / 2 - 1) * overlap
    variance = true * (1 - true) * pairs / (positives * negatives)
    plausible = [auroc, *true[np.abs(auroc - true) <= 1.96 * np.sqrt(variance)].tolist()]
    return Interval(auroc, min(plausible), max(plausible))
