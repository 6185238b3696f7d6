"""Timing contenders in turns, so that a machine's drift falls on all alike."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

from msda_dist import devices
from msda_dist.engine.world import World


@dataclass(frozen=True)
class Contender:
    step: Callable[[], object]
    workers: int = 0
    """The number of loader processes. Each prepares two batches between turns."""
    waited: Callable[[], float] = float
    """Returns the seconds spent waiting for data so far."""
    once: bool = False
    """A turn is one step, with no warm-up."""


@dataclass(frozen=True)
class TurnTimer:
    world: World
    turn_seconds: float

    def seconds(self, step: Callable[[], object], count: int = 1) -> float:
        """The slowest rank's time for a step. All ranks get one answer, and so decide alike."""
        self._wait_for_device()
        self.world.all_gather(None)  # The ranks start together.
        started = time.perf_counter()
        for _ in range(count):
            step()
        self._wait_for_device()
        return max(self.world.all_gather(time.perf_counter() - started)) / count

    def warm_up(self, contender: Contender) -> int:
        """Compile and allocate. Returns the number of steps that fill a turn."""
        if contender.once:
            return 1
        contender.step()
        seconds = self.seconds(contender.step)
        if seconds < self.turn_seconds / 10:
            seconds, _ = self.turn(contender, 5)
        return max(1, math.ceil(self.turn_seconds / seconds))

    def turn(self, contender: Contender, count: int) -> tuple[float, float]:
        """Seconds per step, and the share of them spent waiting for data."""
        if workers := contender.workers:
            # A full queue would hide a slow loader, and workers that start together deliver in
            # bursts. So the queue and one burst go untimed, and a turn has whole bursts.
            for _ in range(3 * workers):
                contender.step()
            count = workers * math.ceil(count / workers)
        before = contender.waited()
        seconds = self.seconds(contender.step, count)
        return seconds, max(self.world.all_gather(contender.waited() - before)) / count / seconds

    def race(
        self, contenders: Mapping[str, Contender], rounds: int, say: Callable[[str], None]
    ) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
        """By contender and round: the seconds per step, and the share spent waiting for data."""
        counts = {}
        for name, contender in contenders.items():
            say(f"Warming up: {name.replace('_', ' ')}")
            counts[name] = self.warm_up(contender)
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        waiting: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(rounds):
            say(f"Round {number + 1} of {rounds}")
            for name, contender in contenders.items():
                per_step, share = self.turn(contender, counts[name])
                seconds[name].append(per_step)
                waiting[name].append(share)
        return seconds, waiting

    def _wait_for_device(self) -> None:
        devices.synchronize(self.world.device)


def spread(values: list[float]) -> dict[str, float]:
    return {"median": median(values), "min": min(values), "max": max(values)}
