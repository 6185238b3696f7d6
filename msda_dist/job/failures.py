"""Keeping the reason of a failed run in its folder, with the command that saves what it can."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msda_dist.config.schema import Config
from msda_dist.engine.world import World, as_lost_peer
from msda_dist.errors import (
    BadTraining,
    Failure,
    Outage,
    RunStopped,
    as_failure,
    named_error,
)
from msda_dist.job.branching import branch_command
from msda_dist.job.run_storage import RunStorage
from msda_dist.runs import checkpoints, failures
from msda_dist.runs.display import Display
from msda_dist.runs.folder import CHECKPOINTS, RECORD, RESULT

_LOWER_RATE_BY = 4


@contextmanager
def recording_failure(
    storage: RunStorage, config: Config, display: Display, world: World
) -> Iterator[None]:
    """Every rank enters this. A request to stop is no failure."""
    folder = storage.folder
    try:
        yield
    except Exception as error:
        advice = trace = None
        failure = as_failure(error) if isinstance(error, Failure | OSError) else None
        if isinstance(failure, RunStopped) and not isinstance(failure, Outage):
            raise
        if isinstance(error, BadTraining):  # All ranks have it, so they can still talk.
            since = error.since
            advice = world.on_rank_zero(lambda: _way_on(storage, since, config))
        if not (failure := failure or as_lost_peer(error, world.timeout)):
            failure, trace = Failure(named_error(error)), traceback.format_exc()
        # A rank that fails alone is the only one that knows why. It may not see the folder.
        knows = world.rank == 0 or not failure.ranks
        with suppress(OSError, Failure):  # The failure may be the disk's or the bucket's.
            if knows and (folder / RECORD).exists() and not (folder / RESULT).exists():
                is_the_cause = type(failure) is not RunStopped
                ranks = failure.ranks or ([world.rank] if is_the_cause else [])
                failures.write_first(folder, failure, ranks, advice, trace)
                display.log(trace or " ".join(filter(None, (str(failure), advice))))
                if world.rank == 0:
                    storage.end()
        if advice:
            error.args = (f"{error}\n{advice}",)
        raise


def _way_on(storage: RunStorage, trouble_since: int, config: Config) -> str:
    rate = float(f"{config.optim.lr / _LOWER_RATE_BY:.2g}")
    saved = checkpoints.stored(storage.folder / CHECKPOINTS)
    step = max((step for step in saved if step < trouble_since), default=None)
    others = "optim.clip=1 may help too"
    if config.engine.precision == "fp16":
        others += ", and so may engine.precision=bf16"
    if step is None:
        return f"No checkpoint is from before that. Start a new run with optim.lr={rate}; {others}."
    command = branch_command(str(storage), step, {"optim.lr": rate}, config)
    return f"Step {step} is saved from before that. To go on at a lower rate ({others}): {command}"
