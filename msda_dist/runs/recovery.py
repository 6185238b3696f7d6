"""Telling from the log whether a run diverged on its way, and never recovered.

Such a run may end with finite outputs, an ordinary loss and several predicted classes.
"""

import math

import numpy as np

_PARTS = 10
_DIVERGED, _WEAK = 2, 0.5
"""Losses, in multiples of the cross-entropy of a uniform guess."""


def failed_recovery(steps: np.ndarray, losses: np.ndarray, classes: int) -> str | None:
    """Say what happened, given the logged classification losses, or return None for a sound run.

    Each tenth of the log counts with its median, so that a few bad batches decide nothing.
    """
    if classes < 2 or len(losses) < 2 * _PARTS:
        return None
    medians = [float(np.median(part)) for part in np.array_split(losses, _PARTS)]
    guess, worst = math.log(classes), 1 + int(np.argmax(medians[1:]))
    before, end = min(medians[:worst]), medians[-1]
    if medians[worst] <= _DIVERGED * guess or end <= max(before, _WEAK * guess):
        return None
    step = np.array_split(steps, _PARTS)[worst][0]
    return (
        f"Its loss rose from {before:.2g} to {medians[worst]:.2g} near step {step:,.0f}, and ended "
        f"at {end:.2g}, where a uniform guess has {guess:.2g}. Lower optim.lr, or set optim.clip."
    )
