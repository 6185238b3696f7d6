"""The real job's speed over 300 steps, against the aims for one H100. A miss is no failure."""

import time
from functools import partial
from typing import NamedTuple

from benchmarks.gpu_check.jobs import training


class Size(NamedTuple):
    backbone: str
    pixels: int
    source_batch: int
    target_batch: int
    aim: int
    """Images a second."""
    rehearsed: str
    """A cheap backbone that is compiled in the same way: whole, or by its repeated blocks."""


RESNET18 = Size("resnet18", 96, 768, 256, 25_000, "small_cnn")
RESNET101 = Size("resnet101", 224, 192, 64, 2_500, "resnet34")

UNTIMED_STEPS, TIMED_STEPS = 50, 300
"""The first ones compile, fill the cache, and use up what the loader queued meanwhile."""
COMPILED, EAGER, NO_CACHE = "engine.compile=true", "engine.compile=false", "data.cache=off"


def words_of(host, size):
    """CMSDA with one ghost group, as each of eight GPUs has."""
    if host.rehearsing:
        size = size._replace(backbone=size.rehearsed, pixels=32, source_batch=48, target_batch=16)
    return [
        *(*host.words(4096), f"model.backbone={size.backbone}", f"data.image_size={size.pixels}"),
        *(f"data.source_batch={size.source_batch}", f"data.target_batch={size.target_batch}"),
        *("method.name=cmsda", "model.norm=ghost", "model.ghost_groups=1", "optim.lr=1e-4"),
        *(["data.workers=1"] if host.rehearsing else []),
    ]


def timed(host, name, size, more):
    untimed, steps = (2, 4) if host.rehearsing else (UNTIMED_STEPS, TIMED_STEPS)
    last = untimed + steps
    words = [*words_of(host, size), f"train.steps={last}", f"run.log_every={untimed}", *more]
    began = time.time()
    with training(host, name, words, forced=False) as job:
        job.reaches(1)
        host.note({"seconds_to_first_step": job.logged()[0]["time"] - began})
        with host.alone() as is_alone:
            for step in range(2 * untimed, last + 1, untimed):
                job.reaches(step)
                lines = [line for line in job.logged() if line["step"] > untimed]
                host.note(_speed(host, lines, untimed, size.aim) | {"alone": is_alone()})
        result = job.finish()
    kept = "engine", "cached_images", "peak_memory_gb", "observed"
    return {name: result[name] for name in kept} | {"seconds_of_the_run": result["seconds"]}


def _speed(host, lines, steps_in_a_line, aim):
    """Each line covers equally many steps, so the mean of their rates is the harmonic one."""
    seconds = sum(line["seconds_per_step"] for line in lines)
    speed = len(lines) / sum(1 / line["images_per_second"] for line in lines)
    waiting = sum(line["data_wait_share"] * line["seconds_per_step"] for line in lines) / seconds
    steps = len(lines) * steps_in_a_line
    against = "" if host.rehearsing else f" (aim: {aim:,})"
    return {
        "summary": f"{speed:,.0f} images/s{against} over {steps} steps, {waiting:.0%} waiting",
        "images_per_second": speed,
        "aim": aim,
        "met": speed >= aim if steps >= TIMED_STEPS else None,
        "steps_timed": steps,
        "data_wait_share": waiting,
    }


def checks(size, cases):
    return {name: partial(timed, name=name, size=size, more=more) for name, more in cases.items()}


CHECKS = {
    "resnet18": checks(RESNET18, {"compiled": [COMPILED], "no cache": [COMPILED, NO_CACHE]}),
    "resnet101": checks(RESNET101, {"compiled": [COMPILED]}),
    "resnet101-eager": checks(RESNET101, {"eager": [EAGER]}),
    "feeding": checks(
        RESNET18,
        {
            "cached on the device": [COMPILED, "data.cache=device"],
            "decoded on the device": [COMPILED, NO_CACHE, "data.decode=device"],
        },
    ),
    "launching": checks(
        RESNET18,
        {
            "eager": [EAGER],
            "by blocks": [COMPILED, "engine.compile_scope=blocks"],
            "CUDA graphs": [COMPILED, "engine.cuda_graphs=true"],
        },
    ),
}
