"""The shipped recipes with their own backbones, image sizes and batches, from random weights."""

import time
from functools import partial
from statistics import median

from benchmarks.gpu_check.jobs import training
from msda_dist.config.resolving import config_from_words

LARGE = "minidomainnet", "domainnet"
SMALL = "digit-five", "office-caltech10", "office-home", "pacs"
GPUS = 8
"""What the large recipes are made for."""


def one_gpus_share(words):
    config = config_from_words(words)
    return [
        f"data.source_batch={config.data.source_batch // GPUS}",
        f"data.target_batch={config.data.target_batch // GPUS}",
        f"model.ghost_groups={config.model.ghost_groups // GPUS}",
    ]


def words_of(host, recipe, method, share, steps):
    words = [recipe, f"method.name={method}", *host.words(4096), "optim.lr=1e-4"]
    words += one_gpus_share(words) if share else []
    if not host.rehearsing:
        return [*words, f"train.steps={steps}", "run.log_every=10"]
    words += ["model.backbone=small_cnn", "data.image_size=16", "train.steps=2", "run.log_every=1"]
    return words + ["method.manager=small_cnn"] * (method == "cmss")


def trains(host, name, recipe, method="cmsda", share=False, more=(), steps=60):
    """A share communicates as one of eight ranks would, but for the time on the wire.

    The second half of the steps is timed, when the loader's queue has long been used up.
    """
    words, began = [*words_of(host, recipe, method, share, steps), *more], time.time()
    with training(host, name, words, forced=share) as job:
        result = job.finish()
    lines, data = job.logged(), config_from_words(words).data
    settled = lines[len(lines) // 2 :]
    return {
        "batch": [data.source_batch, data.target_batch],
        "seconds_to_first_step": lines[0]["time"] - began,
        "images_per_second": median(line["images_per_second"] for line in settled),
        "data_wait_share": median(line["data_wait_share"] for line in settled),
        "peak_memory_gb": result["peak_memory_gb"],
        **result["observed"],
        **result["engine"],
        **result["provenance"]["hardware"],
    }


def checks(cases):
    return {name: partial(trains, name=name, **case) for name, case in cases.items()}


def compiled_twice(recipe):
    case = {"recipe": recipe, "share": True, "more": ["engine.compile=true"], "steps": 600}
    return checks({"compiled": case, "compiled, from the cache": case})


CHECKS = {
    "recipes": checks(
        {
            f"{recipe}, {method}, a share": {"recipe": recipe, "method": method, "share": True}
            for recipe in LARGE
            for method in ("cmsda", "cmss")
        }
        | {
            "minidomainnet, whole": {"recipe": "minidomainnet"},
            "domainnet, whole": {"recipe": "domainnet", "more": [f"engine.micro_batches={GPUS}"]},
        }
    ),
    "small-recipes": checks({recipe: {"recipe": recipe} for recipe in SMALL}),
    **{recipe: compiled_twice(recipe) for recipe in LARGE},
}
