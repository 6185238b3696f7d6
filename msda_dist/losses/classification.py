"""Cross-entropy on mixed labels and on confident pseudo-labels. Logits are [rows, classes]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.losses.precision import precise


def mixed_cross_entropy(
    logits: Tensor, labels: Tensor, partner_labels: Tensor, shares: Tensor
) -> Tensor:
    """Each row belongs to `labels` by its share, and to `partner_labels` by the rest."""
    primary = F.cross_entropy(precise(logits), labels, reduction="none")
    partner = F.cross_entropy(precise(logits), partner_labels, reduction="none")
    return (shares * primary + (1 - shares) * partner).mean()


def confident_consistency(
    strong_logits: Tensor, weak_logits: Tensor, threshold: float
) -> tuple[Tensor, Tensor]:
    """The strong view learns the weak view's class where its probability is above `threshold`.

    Returns the mean over all rows, confident or not, and the share of rows that were confident.
    """
    confidence, pseudo_labels = precise(weak_logits.detach()).softmax(1).max(1)
    confident = (confidence > threshold).to(confidence.dtype)
    errors = F.cross_entropy(precise(strong_logits), pseudo_labels, reduction="none")
    return (confident * errors).mean(), confident.mean()


def cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss [rows], averaged over the heads if logits are [rows, heads, classes]."""
    log_probabilities = precise(logits).log_softmax(-1).reshape(len(logits), -1, logits.shape[-1])
    return F.nll_loss(log_probabilities.mean(1), labels, reduction="none")


def entropy(logits: Tensor) -> Tensor:
    """The mean entropy of the rows' predictions."""
    log_probabilities = precise(logits).log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1).mean()


def entropy_weights(probabilities: Tensor) -> Tensor:
    """1 + exp(−entropy) for each row, without gradient: 2 if confident, near 1 for a guess."""
    return 1 + torch.special.entr(probabilities.detach()).sum(1).neg().exp()
