"""Deciding, as a run goes, that it has diverged or collapsed. No target label is read.

Healthy runs have spikes, and many predict few classes before they have learnt anything. So a
trouble counts only once it has lasted.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

EXPLODED_LOSS = 1e9

_HIGH_LOSS = 2
"""In multiples of an untrained model's classification loss."""
_MIN_STEPS = 20
_MAX_PATIENCE, _PATIENCE_SHARE = 200, 0.05
_LOOKS = 10


def look_every(steps: int) -> int:
    """The steps between two looks for a collapse, in a run of that length."""
    return max(_MIN_STEPS, steps // _LOOKS)


@dataclass
class Guards:
    """What the guards remember. Checkpoints carry it, so a resumed run stops at the same step."""

    untrained_loss: float = 0
    """The first classification loss, or that of a uniform guess if that is higher."""
    high_steps: int = 0
    """Up by one at each step with a high loss, and down by one at each other."""
    diverging_since: int | None = None
    collapsing_since: int | None = None
    was_varied: bool = False
    """Whether some look has found no collapse, since the method began to adapt."""

    @property
    def trouble_since(self) -> int | None:
        """The first step that may be part of a trouble which has not passed."""
        return min(filter(None, (self.diverging_since, self.collapsing_since)), default=None)

    def divergence(
        self, step: int, steps: int, losses: Mapping[str, float], classes: int
    ) -> str | None:
        """Take in the terms of each step's loss in turn. Returns why the run has diverged."""
        patience = min(_MAX_PATIENCE, max(_MIN_STEPS, round(_PATIENCE_SHARE * steps)))
        reason = None
        if (loss := losses.get("classification")) is not None:
            self.untrained_loss = self.untrained_loss or max(loss, math.log(max(2, classes)))
        if (size := sum(map(abs, losses.values()))) >= EXPLODED_LOSS:
            term = max(losses, key=lambda name: abs(losses[name]))
            self.high_steps, reason = patience, f"The loss has diverged to {size:.2g}, in: {term}."
        elif loss is None or loss <= _HIGH_LOSS * self.untrained_loss:
            self.high_steps = max(0, self.high_steps - 1)
        else:
            self.high_steps = min(patience, self.high_steps + 1)
        self.diverging_since = (self.diverging_since or step) if self.high_steps else None
        if self.high_steps == patience and not reason:
            reason = (
                f"The loss has diverged: at most steps since step {self.diverging_since}, "
                f"classification was above {_HIGH_LOSS * self.untrained_loss:.2g}, which is "
                f"{_HIGH_LOSS} times an untrained model's."
            )
        return reason

    def collapse(
        self, step: int, steps: int, found: str | None, is_everywhere: bool, adapts_from: float
    ) -> str | None:
        """Take in what a look has `found` on the target. Returns why the run has collapsed.

        A collapse that `is_everywhere` shows on the sources too. One on the target alone may be
        the gap between the domains: it is then the result of not having seen the target yet. A
        method `adapts_from` some fraction of the run, and gets half of the rest to close the gap.
        """
        has_begun, has_had_time = step > adapts_from * steps, step >= (1 + adapts_from) * steps / 2
        counts = is_everywhere or (has_begun and (self.was_varied or has_had_time))
        is_second = self.collapsing_since is not None
        self.was_varied |= has_begun and not found
        if not (found and counts):
            self.collapsing_since = None
            return None
        self.collapsing_since = self.collapsing_since or step - look_every(steps) + 1
        return found if is_second else None
