"""Lending a node's cores to one of its ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def node_threads() -> Iterator[None]:
    """Let this rank compute on the whole node, while the node's other ranks wait for it.

    A launcher gives each rank one thread. A rank that is alone keeps what its user gave it.
    """
    if local_ranks() == 1:
        yield
        return
    import sklearn  # noqa: F401  Its thread pools must be loaded before they can be resized.
    from joblib import cpu_count
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    threads = max(before, cpu_count())  # It knows a container's CPU quota.
    try:
        torch.set_num_threads(threads)
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before)
