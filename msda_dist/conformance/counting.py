"""Counting the collectives that a method's step makes, beside DDP's buckets."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from msda_dist.engine.learner import Learner
from msda_dist.engine.stopping import Vote
from msda_dist.engine.world import World

_COLLECTIVES = "gather", "reduce", "broadcast", "all_to_all", "alltoall", "barrier"


class CollectiveCounter(TorchDispatchMode):
    """Counts collectives, and also the other operations, each of which is a launch on a GPU."""

    collectives = operations = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        namespace, _, name = function.name().partition("::")
        if "c10d" in namespace:
            self.collectives += any(word in name for word in _COLLECTIVES)
        else:
            self.operations += not function.is_view
        return function(*args, **(kwargs or {}))


def collectives_by_phase(learner: Learner, world: World) -> list[int]:
    """Count each phase as a whole step, with `after_step`, running statistics and the vote."""
    objective, batch = learner.objective, learner.batch(0, learner.loader.load(0))
    counts = []
    for phase in range(len(objective.phases)):
        with CollectiveCounter() as counter:
            objective(batch, phase)[0].backward()
            objective.average_running_statistics()
            objective.state.advance(batch, 0)
            Vote(world, lambda: [False]).result()
        counts.append(counter.collectives)
    return counts
