"""How fast this machine runs a network. That is measured once and stored, so plans do not vary."""

import json
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import torch
from pydantic import BaseModel, PositiveFloat
from threadpoolctl import threadpool_limits

from msda_dist import devices
from msda_dist.config.schema import Config
from msda_dist.engine.feature_cache import features_of
from msda_dist.engine.world import World, device_of_this_rank
from msda_dist.job.cost import measure
from msda_dist.job.preparation import prepare
from msda_dist.models.backbone import main_backbone
from msda_dist.models.network import Network, predict_images
from msda_dist.models.onednn import fastest_linear_layers
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import json_sha256, write_json

FORMAT_VERSION = 1
_FROZEN_STEP_SECONDS, _TIMED_IMAGES = 0.025, 9
_SETTINGS_THAT_COST = (
    *("model.backbone", "model.frozen", "model.trainable_blocks", "model.lora", "method.name"),
    *("data.image_size", "data.source_batch", "data.target_batch", "engine.precision"),
)


class Speed(BaseModel):
    step_seconds: PositiveFloat
    image_seconds: PositiveFloat
    """The time of one image's pass through the backbone."""


def speed_of(config: Config) -> Speed:
    device, settings = device_of_this_rank(config.engine), config.public()
    path = _file(device, torch.get_num_threads(), *map(settings.get, _SETTINGS_THAT_COST))
    with suppress(OSError, ValueError):
        return Speed.model_validate(json.loads(path.read_bytes()))
    clock = time.perf_counter if devices.is_gpu(device) else _time_of_a_thread
    if config.model.frozen:
        speed = _frozen_speed(config, World.alone(device), clock)
    else:
        cost = measure(config, clock)
        speed = Speed(step_seconds=cost.step_seconds, image_seconds=cost.image_seconds)
    write_json(path, {"format_version": FORMAT_VERSION, **speed.model_dump()})
    return speed


@torch.no_grad()
def milliseconds_per_image(network: Any) -> float:
    """For a batch of one, on one core."""
    architecture, cpu = network.architecture_, torch.device("cpu")
    path = _file(cpu, architecture.backbone, architecture.height_width)
    with suppress(OSError, ValueError, KeyError, TypeError):
        return float(json.loads(path.read_bytes())["milliseconds"])
    alike, image = Network(architecture).eval(), torch.rand(1, 3, *architecture.height_width)
    seconds = []
    with threadpool_limits(1), fastest_linear_layers(image):
        for _ in range(_TIMED_IMAGES):
            started = time.thread_time()
            predict_images(alike, image)
            seconds.append(time.thread_time() - started)
    write_json(path, {"format_version": FORMAT_VERSION, "milliseconds": 1000 * median(seconds)})
    return 1000 * median(seconds)


def _file(device: torch.device, *settings: Any) -> Path:
    key = [FORMAT_VERSION, platform.node(), devices.device_name(device), *settings]
    (folder := cache_home() / "speeds").mkdir(parents=True, exist_ok=True)
    return folder / f"{json_sha256(key)[:32]}.json"


def _time_of_a_thread() -> float:
    """Unlike the wall clock, this stands still while other programs have the processor."""
    return time.process_time() / torch.get_num_threads()


@torch.no_grad()
def _frozen_speed(config: Config, world: World, clock: Callable[[], float]) -> Speed:
    """No step is timed, because that would first compute the features of every image."""
    backbone = main_backbone(prepare(config, world).method).eval().to(world.device)
    images = torch.rand(8, 3, *config.data.height_width, device=world.device)
    for _ in range(2):  # The first pass warms up.
        started = clock()
        features_of(backbone, images).cpu()
    return Speed(step_seconds=_FROZEN_STEP_SECONDS, image_seconds=(clock() - started) / len(images))
