"""Running the model over stored images, each exactly once, shared out among the ranks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from msda_dist.data.loading.assembly import as_input
from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.loading.workers import loading
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.hardware import exact_fp32
from msda_dist.engine.world import World
from msda_dist.errors import Failure
from msda_dist.methods.base import Method
from msda_dist.models.backbone import backbones
from msda_dist.runs.snapshots import Arrays

T = TypeVar("T")


class Stored(NamedTuple):
    images: Tensor
    labels: Tensor
    """The model's, `UNSEEN_CLASS` or `NO_LABEL`."""
    ids: Tensor


@dataclass(frozen=True)
class Inference:
    reader: Reader
    label_map: Sequence[int]
    world: World
    dtype: torch.dtype
    batch: int
    workers: int
    pixels: bool = False
    """Read images, even where the run reads a frozen backbone's features."""

    def of_pixels(self) -> "Inference":
        return replace(self, pixels=True)

    def over(self, subset: Subset, work: Callable[[Stored, Tensor], T]) -> list[T]:
        """`work(stored, network input)` for every batch of `subset`, in order, on every rank."""
        rank, size = self.world.rank, self.world.size
        own = subset.between(len(subset) * rank // size, len(subset) * (rank + 1) // size)
        label_map = np.array([*self.label_map, NO_LABEL])
        read = self.reader.read if self.pixels else self.reader.inputs

        def load(start: int) -> Stored:
            samples = list(own.between(start, start + self.batch))
            images, labels = read(samples)
            ids = torch.tensor([sample.id for sample in samples])
            return Stored(images, torch.from_numpy(label_map[labels]), ids)

        def run() -> list[T]:
            results, starts, device = [], range(0, len(own), self.batch), self.world.device
            workers = min(self.workers, len(starts) // 4)
            with loading(load, starts, workers, device.type == "cuda") as batches:
                for stored in batches:
                    if isinstance(stored, Failure):
                        raise stored
                    results.append(work(stored, as_input(stored.images.to(device).to(self.dtype))))
            return results

        return [
            each for results in self.world.all_gather(self.world.together(run)) for each in results
        ]


def concatenated(batches: list[Arrays]) -> Arrays:
    return {n: np.ascontiguousarray(np.concatenate([b[n] for b in batches])) for n in batches[0]}


@contextmanager
def predicting(method: Method, world: World, full_precision: bool) -> Iterator[Method]:
    """`method` in evaluation mode, with rank 0's buffers on every rank."""
    low = {backbone: backbone.low_precision for backbone in backbones(method).values()}
    try:
        with torch.no_grad(), exact_fp32() if full_precision else nullcontext():
            for buffer in method.buffers() if world.size > 1 else ():
                dist.broadcast(buffer, 0)
            for backbone in low if full_precision else ():
                backbone.low_precision = None
            yield method.eval()
    finally:
        method.train()
        for backbone, precision in low.items():
            backbone.low_precision = precision
