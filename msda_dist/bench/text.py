"""The benchmark's figures, for people."""

from typing import Any

_STAGES = {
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
_RATIOS = {
    "end_to_end_to_careful_loop": ("end to end against the careful loop", "{:.2f}×"),
    "end_to_end_without_cache_to_careful_loop": ("  without our cache", "{:.2f}×"),
    "end_to_end_to_plain_loop": ("end to end against the plain loop", "{:.2f}×"),
    "end_to_end_without_cache_to_plain_loop": ("  without our cache", "{:.2f}×"),
    "end_to_end_to_end_to_end_without_cache": ("what the cache is worth", "{:.2f}×"),
    "end_to_end_to_step": ("end to end against the step alone", "{:.0%}"),
    "step_to_independent_jobs": ("the step, against independent jobs", "{:.0%}"),
    "step_with_sync_norm_to_independent_jobs": (
        "with model.norm=sync, against independent jobs",
        "{:.0%}",
    ),
}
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
        add(f"{_STAGES[name]}, images/s", spread, "{:,.0f}")
    ratios, flops = figures["ratios"], figures["flops_per_second"]
    for name, (label, form) in _RATIOS.items():
        if name in ratios:
            add(label, ratios[name], form)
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
