"""`msda bench` on compiled CMSDA, against the aims for one H100. A miss is no failure."""

import json
from functools import partial

from benchmarks.gpu_check.jobs import ending, started
from benchmarks.gpu_check.report import require

# Pixels, source and target batch, and the aim in images per second.
CASES = {"resnet18": (96, 768, 256, 25_000), "resnet101": (224, 192, 64, 2_500)}
TIMES_THE_PLAIN_LOOP, MOST_WAITING = 5, 0.03


def bench(host, name, backbone, flags=()):
    backbone, size, source, target, _ = (
        ("small_cnn", 16, 8, 8, 0) if host.rehearsing else (backbone, *CASES[backbone])
    )
    rounds, seconds = (1, 0.01) if host.rehearsing else (3, 1)
    words = [
        *(*host.words(4096), f"model.backbone={backbone}", f"data.image_size={size}"),
        *(f"data.source_batch={source}", f"data.target_batch={target}", "method.name=cmsda"),
        *("optim.lr=1e-4", "engine.compile=true", "run.log_every=50"),
        *("--json", f"--rounds={rounds}", f"--seconds={seconds}", *flags),
    ]
    log = host.log(name)
    figures = log.with_suffix(".json")
    with started("msda_dist", ["bench", *words], log, output=figures) as process:
        require(process.wait() == 0, ending(log))
    return json.loads(figures.read_text())


def against_aims(host, backbone):
    figures, aim = bench(host, "aims", backbone, ["--skip=techniques"]), CASES[backbone][-1]
    speed = figures["images_per_second"]["end_to_end"]["median"]
    ratio = figures["ratios"]["end_to_end_to_plain_loop"]["median"]
    waiting = figures["data_wait_share"]["median"]
    aims = {
        "images_per_second": (speed, aim, speed >= aim),
        "against_the_plain_loop": (ratio, TIMES_THE_PLAIN_LOOP, ratio >= TIMES_THE_PLAIN_LOOP),
        "data_wait_share": (waiting, MOST_WAITING, waiting < MOST_WAITING),
    }
    return {
        name: {"measured": measured, "aim": aim, "met": None if host.rehearsing else met}
        for name, (measured, aim, met) in aims.items()
    } | {"device": figures["setup"]["device"], "verdict": figures["verdict"]}


def techniques(host):
    gains = bench(host, "techniques", "resnet18")["techniques"]
    return {"gains": {name: each["gain"]["median"] for name, each in gains.items()}}


PARTS = {name: {"aims": partial(against_aims, backbone=name)} for name in CASES}
PARTS["resnet18"]["techniques"] = techniques
