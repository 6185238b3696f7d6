"""Turning SIGTERM and Ctrl-C into a request, which the loop honours between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = signal.SIGTERM, signal.SIGINT


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """A second Ctrl-C stops at once."""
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
