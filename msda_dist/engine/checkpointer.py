"""When to save, and saving as one act of all ranks."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from torch import Tensor

from msda_dist.engine.learner import Learner
from msda_dist.engine.monitor import RunState
from msda_dist.engine.world import World
from msda_dist.errors import BadTraining
from msda_dist.runs import checkpoints
from msda_dist.runs.folder import CHECKPOINTS, METRICS, RunFolder
from msda_dist.runs.settings import RunSettings
from msda_dist.runs.stopwatch import Stopwatch
from msda_dist.storage.files import flush


@dataclass
class Checkpointer:
    learner: Learner
    folder: RunFolder
    settings: RunSettings
    run_state: RunState
    world: World
    saved_step: int
    after_save: Callable[[], None]
    """Only rank 0 calls it."""
    clock: Callable[[], float] = time.monotonic
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    check: Callable[[], None] = lambda: None
    """Raises on every rank if the steps so far must not be saved."""

    def __post_init__(self) -> None:
        self._saved_at = self.clock()

    def is_due(self, step: int) -> bool:
        """Ranks' clocks differ, so the loop saves when any of them says so."""
        every, minutes = self.settings.checkpoint_every, self.settings.checkpoint_minutes
        by_steps = every is not None and step % every == 0
        return by_steps or (minutes is not None and self.clock() - self._saved_at >= 60 * minutes)

    def is_needed(self, step: int) -> bool:
        """Whether the step is the best so far, or a branch's first: its parent may be deleted."""
        best, parent = self.run_state.best, self.run_state.parent
        return step in (best and best["step"], parent and parent["step"] + 1)

    def save(self, step: int) -> None:
        if step > self.saved_step:
            self.check()
            with self.stopwatch.timing("checkpoints"):
                state = self.learner.state()
                self.run_state.seconds = self.stopwatch.read()
                self.world.on_rank_zero(lambda: self._write(step, state))
                self.world.on_rank_zero(self.after_save, is_slow=True)
        self.saved_step, self._saved_at = step, self.clock()

    def _write(self, step: int, state: dict[str, Tensor]) -> None:
        folder, since = self.folder / CHECKPOINTS, self.run_state.guards.trouble_since
        # A finite loss can still have an infinite gradient.
        if broken := next((name for name, t in state.items() if not t.isfinite().all()), None):
            raise BadTraining(f"After step {step}, {broken} is not finite.", step, since)
        # A run that is going wrong must not replace its last good checkpoint with bad ones.
        spare = [saved for saved in checkpoints.stored(folder) if saved < (since or 0)][:1]
        if best := self.run_state.best:
            spare.append(best["step"])
        flush(self.folder / METRICS)
        checkpoint = checkpoints.Checkpoint(step, state, asdict(self.run_state))
        checkpoints.save(folder, checkpoint, self.settings.keep_checkpoints, spare)
