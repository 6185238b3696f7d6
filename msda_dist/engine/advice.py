"""Warnings at the start of a run that will work, but not as well as it could."""

import os

import torch
from torch.distributed.launcher.api import LaunchConfig

from msda_dist import devices
from msda_dist.engine.hardware import choose_workers, repays_compiling
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.toolchain import lacking_to_compile
from msda_dist.engine.world import World

_IMAGES_THAT_FILL_A_GPU = 64
"""With fewer in a step, launching a kernel takes about as long as running it."""
_USUAL_PIXELS = 224 * 224
_SHUTDOWN, _FIXED_SHUTDOWN_SECONDS = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 30


def on_idle_gpus(images_per_step: int, height_width: tuple[int, int], world: World) -> str | None:
    """An image larger than the usual counts for more, by its area."""
    area = max(_USUAL_PIXELS, height_width[0] * height_width[1])
    enough = -(-_IMAGES_THAT_FILL_A_GPU * _USUAL_PIXELS // area)
    if not devices.is_gpu(world.device) or images_per_step >= enough * world.size:
        return None
    fix = (
        "Raise data.source_batch and data.target_batch until a step has "
        f"{enough * world.size:,} images, and optim.lr with them"
    )
    if world.size > 1:
        # A divisor of the ranks also divides the batches and the ghost groups.
        fewer = max(
            n for n in range(1, max(1, images_per_step // enough) + 1) if not world.size % n
        )
        fix += f"; or use {fewer} GPUs" if fewer > 1 else "; or give each run one GPU"
    return (
        f"A GPU has too little to do: {images_per_step // world.size} images a step, where "
        f"{enough} would keep it busy. {fix}."
    )


def on_enlarged_images(stored_size: int, height_width: tuple[int, int]) -> str | None:
    if (side := min(height_width)) <= stored_size:
        return None
    return (
        f"The shards hold images of at most {stored_size} px, which are enlarged to "
        f"{height_width[0]}×{height_width[1]}. If the originals have more detail, build the shards "
        f"again with --size {side}; otherwise data.image_size={stored_size} is faster."
    )


def on_not_compiling(settings: EngineSettings, device: torch.device, steps: int) -> str | None:
    wanted = settings.compile == "auto" and repays_compiling(settings, device, steps)
    if wanted and (lack := lacking_to_compile(device)):
        return f"This run would be faster compiled, but {lack.what}. {lack.fix}."
    return None


def on_few_workers(setting: int | str, workers: int, device: torch.device) -> str | None:
    if workers >= (wanted := choose_workers(setting, device)):
        return None
    return (
        f"/dev/shm has room for the batches of {workers} loader workers, and not of {wanted}. Use "
        "`docker run --shm-size`, or mount a memory emptyDir on it."
    )


def on_short_shutdown() -> str | None:
    if _SHUTDOWN not in os.environ or hasattr(LaunchConfig, "shutdown_timeout"):
        return None
    return (
        f"The torchrun of torch {torch.__version__} ignores {_SHUTDOWN}, and kills ranks "
        f"{_FIXED_SHUTDOWN_SECONDS} s after a signal. If two steps and a save take longer, the "
        "run continues from the checkpoint before. Upgrade torch, or lower run.checkpoint_minutes."
    )
