"""Whether the labels show that a model which has learnt from them is no worse than the old one.

The new model's predictions for the images that taught it must be cross-validated ones.
"""

from collections.abc import Mapping

import numpy as np

from msda_dist.adapt.scores import Scores

_TIE = 0.01
"""A score that is lower by less than this counts as equal."""
_VANISHING, _MAX_VANISHED = 0.25, 0.1
"""Classes that shrink to under a quarter may have held at most a tenth of the old predictions."""


def is_no_worse_on_sample(new: Scores, old: Scores) -> bool:
    """Accuracy and balanced accuracy count alike, so finding a rare class may cost a little."""
    gain = new.accuracy.value - old.accuracy.value
    if new.balanced_accuracy and old.balanced_accuracy:
        gain = (gain + new.balanced_accuracy.value - old.balanced_accuracy.value) / 2
    return gain >= -_TIE


def is_no_worse_on_picked(
    new: np.ndarray, old: np.ndarray, labels: Mapping[int, int], old_estimate: float
) -> bool:
    """For labels that the user may have picked, such as corrections of the old model's mistakes.

    Those cannot show how often the old model is right. They can show what the new one does with
    images that the old one gets right, and with those that it gets wrong. And the whole target
    shows how many answers change: what the old model's mistakes cannot explain of that is harm.
    """
    classes = max(new.max(), old.max()) + 1
    before, after = np.bincount(old, minlength=classes), np.bincount(new, minlength=classes)
    if before[after < _VANISHING * before].sum() > _MAX_VANISHED * len(old):
        return False  # Labels of a few classes say nothing for the others, which it gives up.
    rows, truth = np.array(list(labels)), np.array(list(labels.values()))
    was_right, is_right, changed = old[rows] == truth, new[rows] == truth, new[rows] != old[rows]
    unlabelled = len(new) - len(rows)
    changes = (new != old).sum() - changed.sum()
    mistakes = (1 - max(old_estimate, was_right.mean())) * unlabelled

    def among_mistakes(flags: np.ndarray) -> float:
        return mistakes * flags[~was_right].sum() / max((~was_right).sum(), 1)

    # One broken image more than was seen: with no label of a right answer, any may be broken.
    rate = (changed[was_right].sum() + 1) / (was_right.sum() + 1)
    broken = max(min(changes, rate * (unlabelled - mistakes)), changes - among_mistakes(changed))
    mended = min(changes - broken, among_mistakes(is_right))
    gain = is_right.sum() - was_right.sum() + mended - broken
    return bool(gain / len(new) >= -_TIE)
