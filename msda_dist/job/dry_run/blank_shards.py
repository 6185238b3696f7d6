"""Shards with a data set's counts and no images, to plan with before the real ones are built."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msda_dist.config.recipe_files import is_built_in, read_recipe
from msda_dist.config.schema import flatten
from msda_dist.data.manifest import (
    FORMAT_VERSION,
    INDEX_ROW,
    MANIFEST,
    Domain,
    Manifest,
    Protocol,
    Shard,
    Split,
    StoredFile,
)
from msda_dist.data.pixel_rule import PixelRule
from msda_dist.data.settings import DEMO_ROOT
from msda_dist.data.sources.descriptions import Benchmark, benchmark_called, benchmarks
from msda_dist.errors import InputError
from msda_dist.settings import Values
from msda_dist.storage import urls
from msda_dist.storage.files import typed_path

MAX_IMAGES, MAX_CLASSES = 20_000_000, 100_000

_DOWNLOAD_GB = {"domainnet": 17.5, "minidomainnet": 13.1, "office-home": 1, "digit-five": 1}
_DOWNLOAD_GB |= {"pacs": 0.2, "office31": 0.1, "office-caltech10": 0.1}
_UNLISTED_COUNTS = {
    ("minidomainnet", "clipart"): {"train": 18_073, "test": 630},
    ("minidomainnet", "painting"): {"train": 30_572, "test": 630},
    ("minidomainnet", "real"): {"train": 64_979, "test": 630},
    ("minidomainnet", "sketch"): {"train": 23_862, "test": 630},
    ("digit-five", "usps"): {"train": 7_438, "test": 1_860},
}
"""Splits whose sizes a build does not check, so that the benchmark's file does not have them."""
_DEFAULT_SIZE, _LOSSLESS_UP_TO = 256, 64
_PNG_BYTES_PER_PIXEL, _JPEG_BYTES_PER_PIXEL, _TAR_BYTES_PER_IMAGE = 1.8, 0.3, 2800
_PHOTOGRAPH_ASPECT = 4 / 3


@dataclass(frozen=True)
class DataSet:
    origin: str
    """Where the counts come from, in words."""
    counts: Mapping[str, Mapping[str, int]]
    """The number of images, by domain and then by split."""
    classes: int
    stored_size: int = _DEFAULT_SIZE
    protocol: Protocol = "whole"
    download_bytes: float = 0

    @property
    def shard_bytes(self) -> float:
        per_pixel = _PNG_BYTES_PER_PIXEL
        if self.stored_size > _LOSSLESS_UP_TO:
            per_pixel = _JPEG_BYTES_PER_PIXEL * _PHOTOGRAPH_ASPECT
        images = sum(sum(splits.values()) for splits in self.counts.values())
        return images * (per_pixel * self.stored_size**2 + _TAR_BYTES_PER_IMAGE)

    def write(self, folder: Path) -> None:
        domains = {
            name: Domain(
                count=sum(splits.values()),
                origin="",
                protocol=self.protocol,
                pixels=PixelRule(),
                splits={
                    split: self._split(folder, f"{number}-{split}", count)  # type: ignore[misc]
                    for split, count in splits.items()
                },
            )
            for number, (name, splits) in enumerate(self.counts.items())
        }
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            stored_size=self.stored_size,
            classes=tuple(f"class {label}" for label in range(self.classes)),
            domains=domains,
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json())

    def _split(self, folder: Path, name: str, count: int) -> Split:
        """One shard, whose index has the classes in turn."""
        rows = np.zeros(count, INDEX_ROW)
        rows["label"], rows["content"] = np.arange(count) % self.classes, np.arange(count)
        tar, index = _file(folder / name, b"\0"), _file(folder / f"{name}.index", rows.tobytes())
        return Split(
            class_counts=tuple(np.bincount(rows["label"], minlength=self.classes).tolist()),
            shards=(Shard(**tar.model_dump(), count=count, index=index),),
        )


def _file(path: Path, content: bytes) -> StoredFile:
    path.write_bytes(content)
    return StoredFile(path=path.name, size=len(content), sha256=hashlib.sha256(content).hexdigest())


def data_to_plan_for(
    recipe: str | None, overrides: Values, images: Mapping[str, int] | None, classes: int | None
) -> DataSet | None:
    """None if the command's own shards are there. `images` and `classes` take their place."""
    if images and classes:
        if sum(images.values()) > MAX_IMAGES or classes > MAX_CLASSES:
            raise InputError(
                f"A plan takes up to {MAX_IMAGES:,} images of {MAX_CLASSES:,} classes."
            )
        counts = {name: {"train": count} for name, count in images.items()}
        return DataSet("the counts in --images", counts, classes)
    if images or classes:
        raise InputError("Give both --images and --classes.")
    values = dict(flatten(read_recipe(recipe, runs_its_method=False))) if recipe else {}
    values |= overrides
    root = values.get("data.root", DEMO_ROOT)
    if root and (root == DEMO_ROOT or urls.is_url(str(root)) or _has_shards(str(root))):
        return None
    # The recipes for other backbones, such as domainnet-siglip, name their benchmark first.
    hints = [recipe.rpartition("-")[0]] if recipe and is_built_in(recipe) else []
    known = (name for name in (*hints, Path(str(root)).name) if name in benchmarks())
    if name := values.get("run.benchmark") or next(known, None):
        return _official(benchmark_called(str(name)))
    raise InputError(
        f"There are no shards {f'in {root}' if root else 'in data.root'}. To plan without them, "
        "name a benchmark, as in run.benchmark=pacs, or give the counts, as in "
        "--images site_a=4000,site_b=2500,new=900 --classes 5."
    )


def _has_shards(root: str) -> bool:
    return (typed_path(root) / MANIFEST).exists()


def _official(benchmark: Benchmark) -> DataSet:
    counts: dict[str, Mapping[str, int]] = {}
    for name, domain in benchmark.domains.items():
        listed = {"train": domain.counts["all"]} if "all" in domain.counts else domain.counts
        counts[name] = _UNLISTED_COUNTS.get((benchmark.name, name), listed)  # type: ignore[arg-type]
    return DataSet(
        f"the official counts of {benchmark.title}",
        counts,
        len(benchmark.classes) or benchmark.class_count,
        benchmark.size,
        benchmark.protocol,
        _DOWNLOAD_GB.get(benchmark.name, 0) * 1e9,
    )
