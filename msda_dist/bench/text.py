"""The benchmark's figures in words: a table, and a sentence on what limits the run."""

from typing import Any

_MIN_BOTTLENECK_SHARE = 0.1
_MIN_SPEED_UP = 1.1
"""A change of settings is advised only if it measured this many times as fast."""

SPEEDS = {
    "plain_loop": "plain loop",
    "careful_loop": "careful loop",
    "loader": "our loader alone, decoding on the host",
    "loader_from_cache": "our loader alone, from its cache",
    "augmentation": "our augmentation alone",
    "step": "our step alone",
    "step_with_sync_norm": "our step with model.norm=sync",
    "independent_jobs": "our step in independent one-rank jobs",
    "end_to_end": "our training, end to end",
    "end_to_end_without_cache": "the same without a cache",
    "end_to_end_decoding_elsewhere": "without a cache, with the other data.decode",
}
RATIOS = {
    ("end_to_end", "careful_loop"): ("end to end against the careful loop", "{:.2f}×"),
    ("end_to_end_without_cache", "careful_loop"): ("  without our cache", "{:.2f}×"),
    ("end_to_end", "plain_loop"): ("end to end against the plain loop", "{:.2f}×"),
    ("end_to_end_without_cache", "plain_loop"): ("  without our cache", "{:.2f}×"),
    ("end_to_end", "end_to_end_without_cache"): ("what the cache is worth", "{:.2f}×"),
    ("end_to_end", "step"): ("end to end against the step alone", "{:.0%}"),
    ("step", "independent_jobs"): ("the step, against independent jobs", "{:.0%}"),
    ("step_with_sync_norm", "independent_jobs"): (
        "with model.norm=sync, against independent jobs",
        "{:.0%}",
    ),
}
"""The pairs of speeds that are compared, each with its label and its format."""
_TECHNIQUES = {
    "fp32": "the step in eager fp32",
    "channels_last": "+ channels-last",
    "winograd": "+ small maps as matrix products",
    "mixed_precision": "+ mixed precision",
    "fused_optimiser": "+ fused optimiser",
    "compilation": "+ compilation",
    "cuda_graphs": "+ CUDA graphs",
}


def heading(figures: dict[str, Any]) -> str:
    setup = figures["setup"]
    is_compiled = setup["compiled"] or setup["compiled_augmentation"]
    ours = "Ours is compiled, and the two loops are not.\n" if is_compiled else ""
    if place := setup["cache"]:
        ours += (
            f"Our cache is on and full (data.cache={place}); the two loops decode every image.\n"
        )
    else:
        ours += "We keep no decoded images.\n"
    return (
        f"{setup['method']}, {setup['backbone'].partition('@')[0]} at "
        f"{'×'.join(map(str, setup['image_size']))}, {setup['images_per_step']} images a step, "
        f"on {setup['ranks']} × {setup['device']}. Every loop trains in {setup['precision']}.\n"
        f"{ours}Loader workers: {setup['workers']} for us, {setup['careful_loop_workers']} for the "
        f"careful loop, {setup['plain_loop_workers']} for the plain one."
    )


def table(figures: dict[str, Any]) -> list[list[str]]:
    rows = [["", f"median of {figures['setup']['rounds']}", "least", "most"]]

    def add(name: str, spread: dict[str, float], form: str, scale: float = 1) -> None:
        rows.append([name, *(form.format(spread[k] * scale) for k in ("median", "min", "max"))])

    for name, spread in figures["images_per_second"].items():
        add(f"{SPEEDS[name]}, images/s", spread, "{:,.0f}")
    ratios, flops = figures["ratios"], figures["flops_per_second"]
    for (one, other), (label, form) in RATIOS.items():
        if ratio := ratios.get(f"{one}_to_{other}"):
            add(label, ratio, form)
    add("time spent waiting for data", figures["data_wait_share"], "{:.1%}")
    add("one checkpoint, s", figures["checkpoint"]["seconds"], "{:.2f}")
    add("matrix product, GFLOP/s a rank", flops["matrix_product"], "{:,.0f}", 1e-9)
    add("our step, GFLOP/s a rank", flops["step"], "{:,.0f}", 1e-9)
    add("our step against the matrix product", ratios["step_to_matrix_product"], "{:.0%}")
    for name, technique in figures["techniques"].items():
        if name == "fp32":
            add(f"{_TECHNIQUES[name]}, images/s", technique["images_per_second"], "{:,.0f}")
        else:
            add(_TECHNIQUES[name], technique["gain"], "{:.2f}×")
    return rows


def ending(figures: dict[str, Any]) -> str:
    peaks = ", ".join(f"{gb:.2f} GB on the {k}" for k, gb in figures["peak_memory_gb"].items())
    return (
        f"Peak memory of a rank: {peaks}. First step after "
        f"{figures['seconds_to_first_step']:.1f} s.\n{figures['verdict']}"
    )


def verdict(figures: dict[str, Any]) -> str:
    """One sentence on what limits a run, and the setting to change."""
    setup = figures["setup"]
    speed = {name: spread["median"] for name, spread in figures["images_per_second"].items()}
    waiting, saving = figures["data_wait_share"]["median"], figures["checkpoint"]["share"]["median"]
    augmenting = speed["end_to_end"] / speed["augmentation"]
    rest = 1 - speed["end_to_end"] / speed["step"] - waiting - saving - augmenting
    share, cause, fix = max(
        (waiting, "waiting for data", _loader_advice(setup, speed)),
        (saving, "saving checkpoints", "raise run.checkpoint_every or run.checkpoint_minutes"),
        (augmenting, "augmentation", _augmentation_advice(setup)),
        (rest, "logging and the loop's own work", "raise run.log_every or data.source_batch"),
    )
    if share >= _MIN_BOTTLENECK_SHARE:
        return f"The bottleneck is {cause}, at {share:.0%} of the time: {fix}."
    used = figures["ratios"]["step_to_matrix_product"]["median"]
    return (
        f"The bottleneck is the network's step, which runs at {used:.0%} of the device's "
        f"matrix-product rate: {_step_advice(setup, figures['techniques'], used)}."
    )


def _loader_advice(setup: dict[str, Any], speed: dict[str, float]) -> str:
    if setup["on_gpu"] and setup["cache"] == "memory":
        return "set data.cache=device"
    elsewhere = speed.get("end_to_end_decoding_elsewhere", 0)
    if elsewhere > _MIN_SPEED_UP * speed["end_to_end"]:
        return f"set data.decode={'device' if setup['decode'] == 'host' else 'host'}"
    if setup["on_gpu"] and setup["workers"] < setup["cores_per_rank"] - 1:
        return f"raise data.workers to {setup['cores_per_rank'] - 1}"
    if not setup["on_gpu"] and setup["threads_per_rank"] > 2 and not setup["workers"]:
        return "set data.workers=2"
    if setup["cache"]:
        return "add cores"
    return f"add cores, or rebuild the shards with --size {min(setup['image_size'])}"


def _augmentation_advice(setup: dict[str, Any]) -> str:
    if setup["on_gpu"] and not setup["compiled_augmentation"]:
        return "set engine.compile=true"
    return "lower augment.rounds"


def _step_advice(setup: dict[str, Any], techniques: dict[str, Any], used: float) -> str:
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
    if gain >= _MIN_SPEED_UP:
        return f"set {setting}, which measured {gain:.2f}× as fast"
    if setup["on_gpu"] and used < 0.2:
        return "raise data.source_batch and data.target_batch to fill the GPU"
    return "add ranks, or lower data.image_size"
