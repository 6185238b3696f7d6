"""How well a model ranks each class's images first, whatever its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import precision_recall_curve, roc_auc_score

from msda_dist.adapt.design_effects import design_effects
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
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray | None = None,
) -> dict[str, Ranking]:
    """Each class against the rest, on weighted images. A class needs labels on both sides."""
    scores, found = log_softmax(logits.astype(float), 1), {}
    groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    for label, name in enumerate(classes):
        is_positive = labels == label
        if is_positive.any() and not is_positive.all():
            auroc = float(roc_auc_score(is_positive, scores[:, label], sample_weight=weights))
            precision, recall, _ = precision_recall_curve(
                is_positive, scores[:, label], sample_weight=weights
            )
            curve = [float(precision[recall >= level - 1e-9].max()) for level in RECALLS]
            sizes = np.array([_effective_size(weights[s]) for s in (is_positive, ~is_positive)])
            for_low, for_high = (
                _with_interval(auroc, *(sizes / effect).clip(1))
                for effect in _design_effects(scores[:, label], is_positive, weights, groups)
            )
            found[name] = Ranking(Interval(auroc, for_low.low, for_high.high), curve)
    return found


def _design_effects(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """For the low and the high end, from the AUROC as a mean over images (Obuchowski 1997).

    An image's value is the share of the other side against which it is ranked rightly.
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    values, shares = np.empty(len(scores)), np.empty(len(scores))
    for side in is_positive, ~is_positive:
        others = np.bincount(ranks, weights * ~side) / weights[~side].sum()
        below = (others.cumsum() - others / 2)[ranks]
        values[side] = np.where(is_positive, below, 1 - below)[side]
        shares[side] = weights[side] / weights[side].sum()
    auroc = float(shares @ values) / 2
    extremes = max(auroc - 0.5, 0), min(auroc + 0.5, 1)  # As far off as chance is from perfect.
    return design_effects(values, shares, groups, np.zeros_like(groups), 1, extremes)[:, 0]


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
