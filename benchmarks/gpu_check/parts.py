"""The parts by name. A part's module has its checks in `CHECKS`, under the part's name."""

from typing import NamedTuple


class Part(NamedTuple):
    name: str
    module: str
    alone: bool = False
    """It is timed throughout, or fills the GPU's memory, so no other part runs beside it."""


def _of(module, *names, alone=False):
    return [Part(name, f"{__package__}.{module}", alone) for name in names]


[SETUP] = _of("machine", "setup", alone=True)
DEFAULT = [
    *_of("speed", "resnet18", "resnet101"),
    *_of("agreement", "nccl"),
    *_of("ghost", "ghost"),
    *_of("deploying", "deploy"),
    *_of("speed", "resnet101-eager"),
]
_LONGER = [
    *_of("gpu_tests", "tests", "methods"),
    *_of("agreement", "compiled", "graphs", "two-ranks", "deepspeed", "resume"),
    *_of("deploying", "lora"),
    *_of("speed", "feeding", "launching"),
    *_of("recipes", "recipes", "small-recipes", "minidomainnet", "domainnet", alone=True),
    *_of("bench", "bench", alone=True),
    *_of("features", "features", alone=True),
]
PARTS = {part.name: part for part in [*DEFAULT, *_LONGER]}
