"""The training loop."""

import time
from collections.abc import Generator
from threading import Event

from msda_dist import devices
from msda_dist.data.loading.assembly import HostBatch
from msda_dist.data.loading.prefetch import prefetching
from msda_dist.data.loading.workers import loading
from msda_dist.engine.checkpointer import Checkpointer
from msda_dist.engine.learner import Learner
from msda_dist.engine.monitor import Monitor
from msda_dist.engine.stopping import Vote
from msda_dist.engine.world import World
from msda_dist.errors import Failure, RunStopped


def train(
    learner: Learner,
    monitor: Monitor,
    checkpointer: Checkpointer,
    stop: Event,
    world: World,
) -> Generator[int, None, None]:
    """Train from the checkpointer's step to the last, and yield the count of finished updates."""
    loader, steps = learner.loader, range(checkpointer.saved_step, learner.steps)
    with (
        loading(loader.load, steps, loader.workers, pin=devices.is_gpu(world.device)) as batches,
        prefetching(loader.store, loader.shards, steps) as reached,
        monitor.showing_progress(steps.start),
    ):

        def look_ahead(step: int) -> tuple[HostBatch | Failure, Vote]:
            """One vote, so that a signal or a bad shard on one rank stops all at the same step."""
            reached(step)
            asked_at = time.perf_counter()
            loaded = next(batches)
            monitor.waited(time.perf_counter() - asked_at)
            failed = isinstance(loaded, Failure)
            return loaded, Vote(world, lambda: [failed or stop.is_set(), checkpointer.is_due(step)])

        monitor.start(steps.start)
        upcoming = None
        for step in steps:
            loaded, vote = upcoming or look_ahead(step)
            stopping, due = vote.result()
            if stopping or due or checkpointer.is_needed(step):
                checkpointer.save(step)
            if stopping or isinstance(loaded, Failure):
                world.raise_first(loaded if isinstance(loaded, Failure) else None)
                raise RunStopped(
                    f"Stopped on request, and saved at step {step} of {steps.stop}. "
                    "Run the same command again to continue."
                )

            upcoming = look_ahead(step + 1) if step + 1 in steps else None
            measured = learner.update(step, loaded, measure=monitor.logs(step + 1))
            monitor.observe(step + 1, measured)
            yield step + 1
    checkpointer.save(steps.stop)
