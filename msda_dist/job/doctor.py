"""Checking that a machine can run a config, before a job waits in a queue to find out."""

import base64
import os
import platform
import shutil
import time
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import torch
import torch.distributed as dist

from msda_dist import __version__, devices
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.engine import hardware
from msda_dist.engine.advice import on_enlarged_images
from msda_dist.engine.threads import local_ranks
from msda_dist.engine.toolchain import find_compiler, lacking_to_compile
from msda_dist.engine.world import World, init_distributed
from msda_dist.errors import Failure, as_failure, first_line
from msda_dist.job.preparation import open_data
from msda_dist.runs.gpus import installed_gpus
from msda_dist.runs.tracking import tracking_uri
from msda_dist.settings import updated
from msda_dist.storage import urls

_LIBRARIES = ("torch", "torchvision", "timm", "webdataset", "deepspeed", "mlflow", "ray", "s3fs")
_MIN_DISK_GB = 2
_SECONDS_TO_ANSWER = 5
_ALL_REDUCE_MB, _ALL_REDUCES = 45, 5
"""The size is that of a ResNet-18's gradient."""


class Finding(NamedTuple):
    topic: str
    text: str
    fix: str | None = None
    """Only a problem has a fix."""


def examine(config: Config) -> tuple[list[Finding], bool]:
    """Rank 0's findings with the other ranks' problems, and whether this is rank 0."""
    engine = {"strategy": "ddp", "device": "cpu" if config.engine.device == "cpu" else "auto"}
    with init_distributed(updated(config.engine, engine)) as world:
        of_this_rank = [
            _versions(config),
            _gpus(config),
            Finding("precisions", ", ".join(devices.fast_precisions(world.device))),
            *_shared_memory(config, world),
            _disk(config),
            _compiler(world.device),
            _data(config),
            _tracking(config),
        ]
        findings, *others = world.all_gather(of_this_rank)
        problems = {f: rank for rank, each in enumerate(others, 1) for f in each if f.fix}
        for problem, rank in problems.items():
            if problem not in findings:
                findings.append(problem._replace(text=f"On rank {rank}: {problem.text}"))
        if world.size > 1:
            findings.append(_all_reduce(world))
        return findings, world.rank == 0


def _versions(config: Config) -> Finding:
    found = [f"msda_dist {__version__}", f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"no {name}")
    lacking = config.engine.strategy == "deepspeed" and find_spec("deepspeed") is None
    fix = "Install this package's `deepspeed` extra." if lacking else None
    return Finding("versions", ", ".join(found), fix)


def _gpus(config: Config) -> Finding:
    usable = devices.gpu_count()
    driver, cards = installed_gpus() or (None, [])
    text = f"torch sees {usable}; "
    text += f"driver {driver}: {'; '.join(cards)}" if driver else "NVML finds no driver"
    if usable or config.engine.device == "cpu":
        return Finding("GPUs", text)
    if cards:
        build = devices.torch_build()
        fix = f"Check CUDA_VISIBLE_DEVICES, and that the driver suits a torch built for {build}."
        return Finding("GPUs", text, fix)
    if config.engine.device == devices.GPU:
        return Finding("GPUs", text, "Install the NVIDIA driver, or give the container a GPU.")
    return Finding("GPUs", f"{text}. Training will use {hardware.cores()} CPU cores.")


def _shared_memory(config: Config, world: World) -> Iterator[Finding]:
    if not hardware.SHARED_MEMORY.is_dir():
        return
    workers = hardware.choose_workers(config.data.workers, world.device) * local_ranks()
    needed = hardware.shared_bytes(workers, config.data.batch_bytes(world.size))
    free = shutil.disk_usage(hardware.SHARED_MEMORY).free
    fix = (
        f"Loader workers need {needed / 1e9:.2f} GB. Use `docker run --shm-size`, mount a memory "
        "emptyDir on /dev/shm, or lower data.workers."
    )
    yield Finding("shared memory", f"{free / 1e9:.2f} GB free", fix if free < needed else None)


def _disk(config: Config) -> Finding:
    folder = config.run.dir
    wanted = Path(folder if folder and not urls.is_url(folder) else "runs").absolute()
    place = next(path for path in (wanted, *wanted.parents) if path.exists())
    free = shutil.disk_usage(place).free / 1e9
    fix = None
    if not place.is_dir() or not os.access(place, os.W_OK):
        fix = f"Cannot make a run folder in {place}. Set run.dir to a writable folder."
    elif free < _MIN_DISK_GB:
        fix = "Checkpoints need room. Free some, or set run.dir to another disk."
    return Finding("disk", f"{free:,.1f} GB free in {place}", fix)


def _compiler(device: torch.device) -> Finding:
    if lack := lacking_to_compile(device):
        return Finding("compiler", lack.what, f"{lack.fix}, for torch.compile.")
    return Finding("compiler", str(find_compiler(device)))


def _data(config: Config) -> Finding:
    root = urls.public(config.data.root)
    quick = replaced(config, {"storage.attempts": 1, "storage.timeout": _SECONDS_TO_ANSWER})
    try:
        store = open_data(quick)
        store.prepare(store.manifest.shards)
        store.check(store.manifest.shards[0].index)
    except (Failure, OSError) as error:
        return Finding("data", f"{root} cannot be used", str(as_failure(error)))
    enlarged = on_enlarged_images(store.manifest.stored_size, config.data.height_width)
    return Finding("data", f"{root} has {', '.join(store.manifest.domains)}", enlarged)


def _tracking(config: Config) -> Finding:
    if not config.tracking.enabled or find_spec("mlflow") is None:
        return Finding(
            "tracking", "off: " + ("no MLflow" if config.tracking.enabled else "disabled")
        )
    uri = tracking_uri(config.tracking)
    if not uri.startswith("http"):
        return Finding("tracking", urls.public(uri))
    request = urllib.request.Request(f"{urls.public(uri).rstrip('/')}/health")
    if login := urls.split(uri)[1]:
        token = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    try:
        urllib.request.urlopen(request, timeout=_SECONDS_TO_ANSWER).close()
    except (OSError, HTTPException) as error:
        return Finding(
            "tracking",
            f"{urls.public(uri)} does not answer: {urls.scrub(first_line(error), uri)}",
            "Start the server or correct tracking.uri. Training works without it, and "
            "`msda upload` sends a run later.",
        )
    return Finding("tracking", f"{urls.public(uri)} answers")


def _all_reduce(world: World) -> Finding:
    values = torch.zeros(_ALL_REDUCE_MB * 10**6 // 4, device=world.device)
    seconds = []
    for _ in range(1 + _ALL_REDUCES):
        started = time.perf_counter()
        dist.all_reduce(values)
        values[0].item()  # Waits for a GPU.
        seconds.append(time.perf_counter() - started)
    middle = sorted(seconds[1:])[_ALL_REDUCES // 2]
    return Finding(
        "all-reduce",
        f"{_ALL_REDUCE_MB} MB over {world.size} ranks on {dist.get_backend()} in "
        f"{middle * 1e3:.1f} ms ({_ALL_REDUCE_MB / 1e3 / middle:.2f} GB/s)",
    )
