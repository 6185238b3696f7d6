"""Numbers that several methods log."""

from collections.abc import Sequence

from torch import Tensor


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).to(logits.dtype).mean()


def discriminator_accuracy(source: Tensor, target: Tensor) -> Tensor:
    """The balanced accuracy of logits of "source", which is 0.5 at chance for any batch sizes."""
    return ((source > 0).to(source.dtype).mean() + (target <= 0).to(target.dtype).mean()) / 2


def weight_statistics(weights: Tensor, domains: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """Describe the global batch's `weights`, whose mean is 1. Reports draw these for any method."""
    effective_size = weights.sum().square() / weights.square().sum()
    statistics = {
        "weights/variance": (weights - 1).square().mean(),
        "weights/effective_size": effective_size,
        "weights/effective_share": effective_size / len(weights),
    }
    for number, name in enumerate(names):
        # 0/0 for a domain that the batch lacks, which the log leaves out.
        members = domains == number
        statistics[f"weights/mean/{name}"] = (weights * members).sum() / members.sum()
    return statistics


def source_shares(shares: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """The weight that a method gives to each source, by its key in the log."""
    return {f"source_share/{name}": shares[number] for number, name in enumerate(names)}
