"""The result of a finished run, with its provenance."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from msda_dist import __version__
from msda_dist.engine.hardware import cores_per_rank, device_name, peak_memory_gb
from msda_dist.engine.monitor import RunState
from msda_dist.engine.strategy import Strategy
from msda_dist.engine.world import World
from msda_dist.job.preparation import Prepared


def describe_run(
    prepared: Prepared, strategy: Strategy, run_state: RunState, world: World
) -> dict[str, Any]:
    """The result, but for the scores."""
    peaks = peak_memory_of_ranks(world)
    images = prepared.loader.images_per_step * run_state.timed_steps
    engine, model = strategy.describe(), prepared.config.model
    libraries = ["torch", "torchvision", "timm", "numpy", "pillow", "simplejpeg"]
    libraries += ["deepspeed"] if engine["strategy"] == "deepspeed" else []
    return {
        "method": prepared.method.name,
        "oracle": prepared.method.trains_on_target_labels,
        "steps": prepared.steps,
        "norm": model.norm,
        "ghost_groups": model.ghost_groups if model.norm == "ghost" else None,
        "images_per_second": images / run_state.timed_seconds,
        "peak_memory_gb": peaks,
        "warnings": list(run_state.warnings.values()),
        "engine": {
            **engine,
            "ranks": world.size,
            "precision": prepared.numerics.precision,
            "compiled": prepared.numerics.compile_backend is not None,
        },
        "provenance": {
            "versions": {"msda_dist": __version__, "python": platform.python_version()}
            | {name: version(name) for name in libraries},
            "hardware": describe_machine(world),
            "data": prepared.splits.fingerprints,
            "starting_weights": run_state.starting_weights,
        },
    }


def peak_memory_of_ranks(world: World) -> dict[str, float]:
    """The most gigabytes that any rank has held, on its host and on its device."""
    peaks = world.all_gather(peak_memory_gb(world.device))
    return {place: max(peak[place] for peak in peaks) for place in peaks[0]}


def describe_machine(world: World) -> dict[str, Any]:
    return {
        "device": device_name(world.device),
        "cores_per_rank": cores_per_rank(),
        "threads_per_rank": torch.get_num_threads(),
        "system": platform.system(),
    }


def summary(result: dict[str, Any]) -> str:
    target, held_out = result["target"], result["validation"]["accuracy"]
    text = f"{result['method']} on {target['domain']}: "
    if target["accuracy"] is None:
        text += f"no labels to score its {target['count']:,} images with"
    else:
        text += f"{target['accuracy']:.1%} of {target['labelled']:,} images"
    text += " (an oracle: it trained on target labels)" if result["oracle"] else ""
    return text + ("." if held_out is None else f"; {held_out:.1%} on held-out training domains.")
