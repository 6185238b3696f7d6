"""The ranks of a job, and how they agree on things."""

import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from msda_dist import collectives, devices
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.threads import node_threads
from msda_dist.errors import Failure, RunStopped, as_failure

T = TypeVar("T")

_NCCL_TIME_OUT_KEY = "exception_dump"
_LOST_PEER = re.compile(r"gloo.*(timed out|connection|socket|broken pipe)|timed out waiting", re.I)


class _StillWorking:
    pass


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    device: torch.device
    host_group: Any = None
    """This group is on gloo even beside NCCL, so that agreeing never waits for a GPU."""
    timeout: float = EngineSettings().timeout

    @classmethod
    def alone(cls, device: torch.device) -> "World":
        """A job of one rank, as in the `work` of `on_rank_zero`."""
        return cls(0, 1, device)

    def all_gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.host_group)
        return values

    def together(self, work: Callable[[], T]) -> T:
        """Every rank does `work`, which uses no collective. If one fails, all raise its failure."""
        result = attempt(work)
        self.raise_first(result if isinstance(result, Failure) else None)
        return result  # type: ignore[return-value]

    def on_rank_zero(
        self, work: Callable[[], T], is_slow: bool = False, borrows_threads: bool = True
    ) -> T:
        """Rank 0 does `work` as a job of one. All ranks get its result, or raise its failure.

        Work that `is_slow` is not bound by `engine.timeout`: the other ranks wait for as long as
        rank 0 lives, and by default it `borrows_threads` from those on its node.
        """
        box: list[Any] = [_StillWorking()]
        if self.rank == 0:
            with ExitStack() as exits:
                exits.enter_context(collectives.as_if_alone())
                if is_slow and borrows_threads:
                    exits.enter_context(node_threads())
                if is_slow and self.size > 1:
                    exits.enter_context(self._heartbeat())
                box = [attempt(work)]
        while self.size > 1:
            dist.broadcast_object_list(box, 0, self.host_group)
            if not isinstance(box[0], _StillWorking):
                break
        if isinstance(box[0], Failure):
            box[0].ranks = tuple(range(self.size))
            raise box[0]
        return box[0]

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            with suppress(RuntimeError):  # The result's broadcast meets the same lost peer.
                while not done.wait(self.timeout / 4):
                    dist.broadcast_object_list([_StillWorking()], 0, self.host_group)

        (thread := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def raise_first(self, failure: Failure | None) -> None:
        failed = {rank: each for rank, each in enumerate(self.all_gather(failure)) if each}
        for first in failed.values():
            first.ranks = tuple(failed)
            raise first


def rank_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


@contextmanager
def init_distributed(settings: EngineSettings) -> Iterator[World]:
    """Join the job that a launcher describes in the environment, or be a job of one."""
    device, size = device_of_this_rank(settings), rank_count()
    rank = int(os.environ["RANK"]) if size > 1 else 0
    if size == 1 and settings.strategy == "ddp" and not collectives._forced:
        yield World(rank, size, device)
        return
    timeout, backend = timedelta(seconds=settings.timeout), devices.BACKENDS[device.type]
    try:
        dist.init_process_group(
            backend,
            timeout=timeout,
            device_id=device if backend == "nccl" else None,
            store=dist.HashStore() if size == 1 else fresh_store(timeout),
            rank=rank,
            world_size=size,
        )
        try:
            host_group = dist.new_group(backend="gloo", timeout=timeout)
            yield World(rank, size, device, host_group, settings.timeout)
        except Failure:
            _leave(device)
            raise
        except BaseException:
            devices.drop_cuda_graphs(device)  # Peers may be gone, so the group is left to the exit.
            raise
        _leave(device)
    except RuntimeError as error:
        if lost := as_lost_peer(error, settings.timeout):
            raise lost from None
        raise


def as_lost_peer(error: Exception, timeout: float) -> RunStopped | None:
    """The failure to report, if `error` only says that another rank is gone."""
    is_lost = isinstance(error, RuntimeError) and _LOST_PEER.search(str(error))
    if not (is_lost or isinstance(error, dist.DistError)):
        return None
    return RunStopped(
        f"Another rank has died, or has not answered for engine.timeout={timeout:g} "
        "seconds; its own log may say why. Run the same command again to continue from the "
        "last checkpoint. With NCCL, NCCL_DEBUG=WARN shows network faults."
    )


def _leave(device: torch.device) -> None:
    devices.drop_cuda_graphs(device)
    devices.synchronize(device)
    dist.destroy_process_group()


def fresh_store(timeout: timedelta) -> dist.Store:
    """The launcher's store, under a prefix that is new with this start.

    torchrun keeps its store when it restarts workers, and they would call the dead ones' addresses.
    Nodes may disagree on the number of restarts, so rank 0 invents the prefix. Any fixed key could
    hold a dead worker's value, so it answers each rank under a name which that rank invents.
    """
    store, rank, size = next(dist.rendezvous("env://", timeout=timeout))
    prefix = name = uuid.uuid4().hex
    if rank == 0:
        # NCCL marks a time-out beneath every prefix, and ranks that find the mark abort 8 minutes
        # later. None can look before it has been answered.
        store.delete_key(_NCCL_TIME_OUT_KEY)
    else:
        store.set(f"asking/{rank}", name)
        prefix = store.get(f"answer/{name}").decode()
        store.set(f"{prefix}/told/{rank}", "")
    deadline = time.monotonic() + timeout.total_seconds()
    untold = [] if rank else list(range(1, size))
    while untold := [other for other in untold if not store.check([f"{prefix}/told/{other}"])]:
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"Rank {untold[0]} did not join")
        for other in untold:
            store.set(f"answer/{store.get(f'asking/{other}').decode()}", prefix)
        time.sleep(0.02)
    return dist.PrefixStore(prefix, store)


def device_of_this_rank(settings: EngineSettings) -> torch.device:
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1))
    return devices.choose(settings.device, local_rank, local_ranks)


def attempt(work: Callable[[], T]) -> T | Failure:
    try:
        return work()
    except (Failure, OSError) as error:
        return as_failure(error)
