"""Ending a remote call that has stopped making progress, whatever time-outs its client has."""

import asyncio
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

_REPORT_PROGRESS = "get_file", "put_file"


def call(filesystem: Any, method: str, *arguments: Any, seconds: float, **options: Any) -> Any:
    """Call a method of an fsspec store. Raise `TimeoutError` after `seconds` without progress."""
    from fsspec.callbacks import Callback

    latest = time.monotonic()

    def note_progress(*_: Any, **__: Any) -> None:
        nonlocal latest
        latest = time.monotonic()

    if method in _REPORT_PROGRESS:
        options["callback"] = Callback(hooks={"progress": note_progress})
    future: Future[Any]
    if filesystem.async_impl:
        coroutine = getattr(filesystem, f"_{method}")(*arguments, **options)
        future = asyncio.run_coroutine_threadsafe(coroutine, filesystem.loop)
    else:
        future = _in_a_thread(partial(getattr(filesystem, method), *arguments, **options))
    try:
        while not future.done():
            if (left := latest + seconds - time.monotonic()) <= 0:
                raise TimeoutError(f"it made no progress for {seconds:g} s")
            wait([future], left)
        return future.result()
    finally:
        future.cancel()


def _in_a_thread(work: partial[Any]) -> Future[Any]:
    """A blocking call cannot be cancelled. Unlike a pool's thread, this one does not delay exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def socket_timeout(seconds: float) -> Iterator[None]:
    """A time-out for the libraries that set none, and take none."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(seconds)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
