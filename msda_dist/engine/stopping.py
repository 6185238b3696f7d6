"""Stopping between two steps: a signal becomes a request, and the ranks vote on it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import torch
import torch.distributed as dist

from msda_dist.collectives import is_alone
from msda_dist.engine.world import World

_SIGNALS = signal.SIGTERM, signal.SIGINT


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """SIGTERM and Ctrl-C set the event. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def request(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, request) for number in _SIGNALS if on_main_thread}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Vote:
    """A vote travels between the hosts while a step runs, so no device or network is awaited."""

    def __init__(self, world: World, flags: Callable[[], list[bool]]) -> None:
        self._flags, self._sending = flags, None
        if not is_alone():
            self._votes = torch.tensor(flags(), dtype=torch.int32)
            self._sending = dist.all_reduce(self._votes, group=world.host_group, async_op=True)

    def result(self) -> list[bool]:
        """For each flag, whether some rank raised it. A single process reads them only now."""
        if self._sending is None:
            return self._flags()
        self._sending.wait()
        return self._votes.bool().tolist()
