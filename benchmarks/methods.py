"""Seconds per step of every method, timed in turns and averaged over a run's stages.

python -m benchmarks.methods RECIPE [key=value ...]
"""

import sys
import time
from statistics import median

from tests.jobs import WITHOUT_NAMES, learner_for

ROUNDS, POINTS = 3, (0.1, 0.3, 0.55, 0.8)


def seconds_per_step(learner):
    """Loading and augmentation count. The few surveys of a run do not."""
    started = time.perf_counter()
    for step in (int(point * learner.steps) for point in POINTS):
        learner.learn(step, learner.batch(step, learner.loader.load(step)))
    return (time.perf_counter() - started) / len(POINTS)


if __name__ == "__main__":
    learners = {name: learner_for([*sys.argv[1:], f"method.name={name}"]) for name in WITHOUT_NAMES}
    rounds = [{n: seconds_per_step(each) for n, each in learners.items()} for _ in range(ROUNDS)]
    for name in learners:
        print(f"{name} {median(each[name] for each in rounds):.3f}")
