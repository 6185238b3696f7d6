"""Giving a run what its node shares: the verified shards, and the decoded images that fit."""

from contextlib import suppress
from functools import partial

import torch

from msda_dist import devices
from msda_dist.data.loading.batch_loader import BatchLoader
from msda_dist.data.loading.device_cache import DeviceCache
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.memory_cache import MemoryCache
from msda_dist.data.loading.subsets import joined
from msda_dist.data.store import Store
from msda_dist.data.verified import VerifiedFiles
from msda_dist.engine.threads import local_ranks
from msda_dist.engine.world import World
from msda_dist.storage.memory import memory
from msda_dist.storage.shared_file import SharedFile

_RESERVE_FOR_A_RANK, _RESERVED_SHARE = 2 * 10**9, 0.25
"""The larger of the two stays free, for checkpoints, evaluation and whatever else runs."""


def share_verification(store: Store, world: World) -> None:
    """Every rank calls this."""
    if world.size > 1:
        store.verified = VerifiedFiles(store.manifest, _file_of_the_node(world))


def set_up_cache(loader: BatchLoader, world: World) -> None:
    """Every rank calls this, before its loader workers start."""
    data, place = loader.data, loader.data.cache
    if place == "auto":
        place = "device" if data.decode == "device" else "memory"
    if place == "off" or not isinstance(loader.inputs, Pixels):
        return
    if place == "device":
        ids = joined([*loader.splits.labelled, loader.splits.target]).sample_ids()
        room = partial(_room_on, world.device)
        loader.device_cache = DeviceCache(
            ids, loader.max_rows, data.height_width, world.device, room
        )
    # One of several ranks takes many epochs to meet every image, so memory serves it meanwhile.
    in_memory = place == "memory" or (world.size > 1 and data.decode == "host")
    if in_memory and (file := _file_of_the_node(world)):
        samples = sum(shard.count for shard in loader.store.manifest.shards)
        with suppress(OSError):  # There is no room even for its flags.
            loader.inputs.reader.cache = MemoryCache(file, samples, lambda n: n <= room_in_memory())


def cached_images(loader: BatchLoader) -> dict[str, int]:
    caches = {"memory": loader.inputs.reader.cache, "device": loader.device_cache}
    return {place: 0 if cache is None else len(cache) for place, cache in caches.items()}


def release_cache(loader: BatchLoader) -> None:
    """The steps are over. The memory cache still saves decoding, so it stays if there is room."""
    loader.device_cache = None
    if room_in_memory() < _reserve(memory().total):
        loader.inputs.reader.cache = None


def room_in_memory() -> int:
    """The cache asks before each addition, so that runs on one node leave each other room."""
    now = memory()
    return now.available - _reserve(now.total)


def _reserve(total: int) -> int:
    return int(max(_RESERVE_FOR_A_RANK * local_ranks(), _RESERVED_SHARE * total))


def _room_on(device: torch.device) -> int:
    if devices.is_gpu(device):
        return devices.spare_gpu_bytes(device) // 2
    return room_in_memory() // 2 // local_ranks()


def _file_of_the_node(world: World) -> SharedFile | None:
    """Each rank offers a file, and takes the first that it can reach."""
    offered = SharedFile.create()
    addresses = filter(None, world.all_gather(offered.address if offered else None))
    taken = next(filter(None, map(SharedFile.attach, addresses)), offered)
    world.all_gather(None)  # An offer must stay open until all have chosen.
    return taken
