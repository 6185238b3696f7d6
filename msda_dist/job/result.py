"""The result of a finished run, with its provenance."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from msda_dist import __version__
from msda_dist.devices import device_name
from msda_dist.engine.hardware import cores_per_rank, peak_memory_gb
from msda_dist.engine.monitor import RunState
from msda_dist.engine.world import World
from msda_dist.job.preparation import Prepared
from msda_dist.job.shard_record import describe_shards
from msda_dist.progress import first_few
from msda_dist.runs.stopwatch import Stopwatch
from msda_dist.stages.zero_shot import ZeroShot

_WORTH_SHOWING = 0.02


def describe_run(
    prepared: Prepared, engine: dict[str, Any], run_state: RunState, world: World
) -> dict[str, Any]:
    """The result, but for the scores. `engine` has what the training stage said of its own."""
    peaks = peak_memory_of_ranks(world)
    images = prepared.loader.images_per_step * run_state.timed_steps
    engine = {"strategy": "ddp", "zero_stage": None, "compile_scope": None} | engine
    model = prepared.config.model
    libraries = ["torch", "torchvision", "timm", "numpy", "pillow", "simplejpeg"]
    libraries += ["deepspeed"] if engine["strategy"] == "deepspeed" else []
    return {
        "method": prepared.method.name,
        "oracle": prepared.method.trains_on_target_labels,
        "target_labels": len(prepared.splits.given),
        "steps": prepared.steps,
        "norm": model.norm,
        "ghost_groups": model.ghost_groups if model.norm == "ghost" else None,
        "images_per_second": images / run_state.timed_seconds if images else None,
        "peak_memory_gb": peaks,
        "parent": run_state.parent,
        "best_checkpoint": run_state.best,
        "shards": describe_shards(prepared.store.manifest, prepared.splits.fingerprints),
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


def seconds_by_part(stopwatch: Stopwatch) -> dict[str, float]:
    parts = {"steps": 0.0} | stopwatch.read()
    return {
        name: round(value, 3) for name, value in {"total": sum(parts.values()), **parts}.items()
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
    refit = f", refitted as {result['refit']}," if result.get("refit") else ""
    text = f"{result['method']}{refit} on {target['domain']}: "
    if target["accuracy"] is None:
        text += f"no labels to score its {target['count']:,} images with"
    else:
        text += f"{target['accuracy']:.1%} of {target['labelled']:,} images"
        balanced = target.get("mean_class_accuracy")
        if balanced is not None and abs(balanced - target["accuracy"]) >= _WORTH_SHOWING:
            text += f", and {balanced:.1%} balanced over the classes"
    if count := result.get("target_labels"):
        text += f" (it trained on the labels of {count:,} others)"
    text += " (an oracle: it trained on target labels)" if result["oracle"] else ""
    text += "." if held_out is None else f"; {held_out:.1%} on held-out training domains."
    if best := result.get("best_checkpoint"):
        text += f" Its best checkpoint by {best['score']} is at step {best['step']}."
    if sites := target.get("sites"):
        found = {
            n: site["accuracy"] for n, site in (sites | result["validation"]["domains"]).items()
        }
        if scores := [f"{name} {score:.1%}" for name, score in found.items() if score is not None]:
            text += f" By site: {', '.join(scores)}."
    if names := result.get("names"):
        if names["zero_shot_accuracy"] is not None and result["method"] != ZeroShot.name:
            text += f" The names alone get {names['zero_shot_accuracy']:.1%}."
        text += " The backbone's pretraining may have seen these images."
    return text


def never_found(target: dict[str, Any]) -> str | None:
    """A warning if the model gets no image of some class of the target right."""
    missed = [name for name, scores in target["classes"].items() if not scores["accuracy"]]
    if not missed:
        return None
    names = first_few([f"'{name}'" for name in missed])
    return (
        f"The model never finds {len(missed):,} of the target's classes: {names}. Its balanced "
        f"accuracy is {target['mean_class_accuracy']:.1%}."
    )
