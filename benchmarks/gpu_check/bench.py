"""`msda bench` on compiled CMSDA: the careful loop, and what each technique adds."""

import json

from benchmarks.gpu_check import speed
from benchmarks.gpu_check.jobs import msda


def against_the_careful_loop(host):
    rounds, seconds = (1, 0.01) if host.rehearsing else (3, 2)
    words = [*speed.words_of(host, speed.RESNET18), "engine.compile=true"]
    options = "--json", f"--rounds={rounds}", f"--seconds={seconds}"
    figures = json.loads(msda(host, "bench", ["bench", *words, *options]))
    cached, uncached = (
        figures["ratios"][f"{name}_to_careful_loop"]["median"]
        for name in ("end_to_end", "end_to_end_without_cache")
    )
    summary = f"{cached:.2f}× the careful loop, and {uncached:.2f}× without our cache"
    return {"summary": summary, "bench": figures}


CHECKS = {"bench": {"resnet18": against_the_careful_loop}}
