"""One sentence on what limits a run, and the setting to change."""

from typing import Any

_WORTH_SAYING = 0.1
_WORTH_SWITCHING = 1.1


def verdict(figures: dict[str, Any]) -> str:
    setup = figures["setup"]
    speed = {name: each["median"] for name, each in figures["images_per_second"].items()}
    waiting, saving = figures["data_wait_share"]["median"], figures["checkpoint"]["share"]["median"]
    augmenting = speed["end_to_end"] / speed["augmentation"]
    rest = 1 - speed["end_to_end"] / speed["step"] - waiting - saving - augmenting
    share, cause, fix = max(
        (waiting, "waiting for data", _for_the_loader(setup, speed)),
        (saving, "saving checkpoints", "raise run.checkpoint_every or run.checkpoint_minutes"),
        (augmenting, "augmentation", _for_augmentation(setup)),
        (rest, "logging and the loop's own work", "raise run.log_every or data.source_batch"),
    )
    if share >= _WORTH_SAYING:
        return f"The bottleneck is {cause}, at {share:.0%} of the time: {fix}."
    used = figures["ratios"]["step_to_matrix_product"]["median"]
    return (
        f"The bottleneck is the network's step, which runs at {used:.0%} of the device's "
        f"matrix-product rate: {_for_the_step(setup, figures['techniques'], used)}."
    )


def _for_the_loader(setup: dict[str, Any], speed: dict[str, float]) -> str:
    if setup["on_gpu"] and setup["cache"] == "memory":
        return "set data.cache=device"
    elsewhere = speed.get("end_to_end_decoding_elsewhere", 0)
    if elsewhere > _WORTH_SWITCHING * speed["end_to_end"]:
        return f"set data.decode={'device' if setup['decode'] == 'host' else 'host'}"
    if setup["on_gpu"] and setup["workers"] < setup["cores_per_rank"] - 1:
        return f"raise data.workers to {setup['cores_per_rank'] - 1}"
    if not setup["on_gpu"] and setup["threads_per_rank"] > 2 and not setup["workers"]:
        return "set data.workers=2"
    if setup["cache"]:
        return "add cores"
    return f"add cores, or rebuild the shards with --size {min(setup['image_size'])}"


def _for_augmentation(setup: dict[str, Any]) -> str:
    if setup["on_gpu"] and not setup["compiled_augmentation"]:
        return "set engine.compile=true"
    return "lower augment.rounds"


def _for_the_step(setup: dict[str, Any], techniques: dict[str, Any], used: float) -> str:
    unused = {
        "mixed_precision": (setup["precision"] in ("fp32", "fp64"), "engine.precision=auto"),
        "compilation": (not setup["compiled"], "engine.compile=true"),
        "cuda_graphs": (not setup["cuda_graphs"], "engine.cuda_graphs=true"),
    }
    gains = [
        (techniques[name]["gain"]["median"], setting)
        for name, (is_off, setting) in unused.items()
        if is_off and name in techniques
    ]
    gain, setting = max(gains, default=(1, ""))
    if gain >= _WORTH_SWITCHING:
        return f"set {setting}, which measured {gain:.2f}× as fast"
    if setup["on_gpu"] and used < 0.2:
        return "raise data.source_batch and data.target_batch to fill the GPU"
    return "add ranks, or lower data.image_size"
