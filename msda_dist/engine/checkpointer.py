"""When to save, and saving as one act of all ranks."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from torch import Tensor

from msda_dist.engine.learner import ADVICE_ON_DIVERGENCE, Learner
from msda_dist.engine.monitor import RunState
from msda_dist.engine.world import World
from msda_dist.errors import Failure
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

    def __post_init__(self) -> None:
        self._saved_at = self.clock()

    def is_due(self, step: int) -> bool:
        """Ranks' clocks differ, so the loop saves when any of them says so."""
        every, minutes = self.settings.checkpoint_every, self.settings.checkpoint_minutes
        by_steps = every is not None and step % every == 0
        return by_steps or (minutes is not None and self.clock() - self._saved_at >= 60 * minutes)

    def save(self, step: int) -> None:
        if step > self.saved_step:
            self.learner.check_finite()
            with self.stopwatch.timing("checkpoints"):
                state = self.learner.state()
                self.run_state.seconds = self.stopwatch.read()
                self.world.on_rank_zero(lambda: self._write(step, state))
                self.world.on_rank_zero(self.after_save, is_slow=True)
        self.saved_step, self._saved_at = step, self.clock()

    def _write(self, step: int, state: dict[str, Tensor]) -> None:
        # A finite loss can still have an infinite gradient.
        if broken := next((name for name, t in state.items() if not t.isfinite().all()), None):
            raise Failure(f"After step {step}, {broken} is not finite. {ADVICE_ON_DIVERGENCE}")
        flush(self.folder / METRICS)
        checkpoint = checkpoints.Checkpoint(step, state, asdict(self.run_state))
        checkpoints.save(self.folder / CHECKPOINTS, checkpoint, self.settings.keep_checkpoints)
