"""The demo's images, as the sets of shards that the checks need."""

import shutil
from collections.abc import Callable
from pathlib import Path

from msda_dist.data.building.demo import draw_demo
from msda_dist.data.building.pipeline import build_shards

TARGET = "fabric"


def build_sets(folder: Path) -> None:
    """In `folder`: `demo`, `uneven`, and with few images `few`, `relabelled` and `unlabelled`."""
    images = folder / "images"
    draw_demo(images)

    def build(name: str, keep: Callable[[str, str, int], bool]) -> Path:
        copy = folder / f"{name} images"
        for digit in images.glob("*/*"):
            kept = copy / digit.relative_to(images)
            for number, file in enumerate(sorted(digit.iterdir())):
                if keep(digit.parent.name, digit.name, number):
                    kept.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, kept / file.name)
        build_shards(copy, folder / name)
        return copy

    build_shards(images, folder / "demo")
    build("uneven", _uneven)
    few = build("few", lambda domain, digit, number: digit < "4" and number < 8)
    build_shards(few, folder / "unlabelled", unlabelled=[TARGET])
    (few / TARGET / "0").rename(few / TARGET / "zero")
    build_shards(few, folder / "relabelled")


def _uneven(domain: str, digit: str, number: int) -> bool:
    """Two sources lack different classes. A third of the batches of 24 lack the other source."""
    lacked = {"chalk": "0", "ink": "1"}.get(domain)
    return number < 4 if domain == "neon" else digit != lacked
