"""What a run costs on this machine, from a few timed steps."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.engine.inference import predicting
from msda_dist.engine.world import World, device_of_this_rank
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import prepare
from msda_dist.models.backbone import main_backbone
from msda_dist.models.network import predict_images

_WARM_UP, TIMED_STEPS = 2, 4


@dataclass(frozen=True)
class Cost:
    step_seconds: float
    image_seconds: float
    """The time to predict one image."""
    device: torch.device


def measure(config: Config, clock: Callable[[], float] = time.perf_counter) -> Cost:
    """Time steps in this process, without compiling. Any features are cached on the way.

    Decoding is left out, since a run hides it behind its steps or keeps what it has decoded.
    """
    eager = {"engine.compile": False, "engine.cuda_graphs": False}
    loading = {"data.lanes": 1, "data.decode": "host", "data.cache": "off"}
    config = replaced(config, {"engine.strategy": "ddp", **eager, **loading})
    world = World.alone(device_of_this_rank(config.engine))
    learner = build_learner(prepare(config, world), world)
    batches = [learner.loader.load(step) for step in range(_WARM_UP + TIMED_STEPS)]
    for step, loaded in enumerate(batches):
        if step == _WARM_UP:
            learner.check_finite()  # It waits for the device.
            started = clock()
        learner.update(step % learner.steps, loaded)
    learner.check_finite()
    step_seconds = (clock() - started) / TIMED_STEPS

    method = learner.whole_method()
    images = torch.rand(32, 3, *config.data.height_width).to(main_backbone(method).mean)
    images = images.to(memory_format=torch.channels_last)
    with predicting(method, world, full_precision=True):
        for _ in range(2):
            started = clock()
            predict_images(method, images)[0].cpu()  # The copy waits for the device.
    image_seconds = (clock() - started) / len(images)
    return Cost(step_seconds, image_seconds, world.device)
