"""The memory and the time of a step on a CPU, in 1, 2, 4 and 8 micro-batches.

python -m benchmarks.micro_batches [RECIPE] [key=value ...]
"""

import sys
import time

import torch

from msda_dist.cli.tables import print_table
from tests.jobs import learner_for


def peak_bytes(learner, batch):
    """The most that one step holds at once, beyond the weights, the optimiser and the batch."""
    with torch.profiler.profile(profile_memory=True) as trace:
        learner.learn(0, batch)
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(sizes).cumsum(0).max())


if __name__ == "__main__":
    table = [["`engine.micro_batches`", "MB at the peak", "seconds"]]
    for count in (1, 2, 4, 8):
        learner = learner_for([*sys.argv[1:], f"engine.micro_batches={count}"])
        peak = peak_bytes(learner, batch := learner.batch(0, learner.loader.load(0)))
        started = time.perf_counter()
        learner.learn(0, batch)
        table.append([str(count), f"{peak / 1e6:,.0f}", f"{time.perf_counter() - started:.1f}"])
    print_table(table)
