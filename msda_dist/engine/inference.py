"""Running a model over images, each exactly once, on any number of ranks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from msda_dist import devices
from msda_dist.data.loading.inputs import Inputs, Pixels
from msda_dist.data.loading.reader import to_id_array
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.loading.workers import loading
from msda_dist.data.manifest import NO_LABEL
from msda_dist.devices import exact_fp32
from msda_dist.engine.world import World
from msda_dist.errors import Failure
from msda_dist.models.backbone import backbones
from msda_dist.progress import ProgressBar, track
from msda_dist.runs.snapshots import Arrays

NamedOutputs = Callable[[Tensor], dict[str, Tensor]]
"""A function from a batch of the model's input to named results with a row for each image."""


def infer(
    outputs: NamedOutputs,
    batches: Iterable[tuple[Tensor, Arrays]],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    inputs: type[Inputs] = Pixels,
) -> Iterator[Arrays]:
    """Each batch comes with what is already known of its rows, and its outputs are added."""
    for values, known in batches:
        with torch.no_grad():
            found = outputs(inputs.for_model(values.to(device).to(dtype)))
        yield known | {name: rows.cpu().numpy() for name, rows in found.items()}


@dataclass(frozen=True)
class Inference:
    """Runs `infer` over samples in shards, which the ranks share out."""

    inputs: Inputs
    label_map: Sequence[int] | None
    world: World
    dtype: torch.dtype
    batch: int
    workers: int

    def of_pixels(self) -> "Inference":
        return replace(self, inputs=Pixels(self.inputs.reader))

    def without_labels(self) -> "Inference":
        """Use this for outputs that a method will learn from."""
        return replace(self, label_map=None)

    def over(self, subset: Subset, outputs: NamedOutputs, track: ProgressBar = track) -> Arrays:
        """Every rank gets all rows, in order: their `ids`, their `labels`, and the outputs.

        A label is the model's, `UNSEEN_CLASS` or `NO_LABEL`. The subset must not be empty.
        """
        rank, size, device = self.world.rank, self.world.size, self.world.device
        share = list(subset.between(len(subset) * rank // size, len(subset) * (rank + 1) // size))
        starts = range(0, len(share), self.batch)
        label_map = None if self.label_map is None else np.array([*self.label_map, NO_LABEL])

        def load(start: int) -> tuple[Tensor, Arrays]:
            samples = share[start : start + self.batch]
            values, labels = self.inputs.read(samples)
            known = {"ids": to_id_array(samples)}
            if label_map is not None:
                known["labels"] = label_map[labels]
            return values, known

        def run() -> list[Arrays]:
            workers = min(self.workers, len(starts) // 4)
            with loading(load, starts, workers, devices.is_gpu(device)) as loaded:
                found: list[Arrays] = []
                title = f"Running the network on {len(subset):,} images"
                title += f" of {subset.domain}" if subset.domain else ""
                for batch in track(loaded, len(starts), title):
                    if isinstance(batch, Failure):
                        raise batch
                    found += infer(outputs, [batch], device, self.dtype, type(self.inputs))
                return found

        ranks = self.world.all_gather(self.world.together(run))
        return concatenated([batch for batches in ranks for batch in batches])


def concatenated(batches: list[Arrays]) -> Arrays:
    return {n: np.ascontiguousarray(np.concatenate([b[n] for b in batches])) for n in batches[0]}


def share_buffers(model: nn.Module, world: World) -> None:
    """Every rank gets rank 0's."""
    for buffer in model.buffers() if world.size > 1 else ():
        dist.broadcast(buffer, 0)


@contextmanager
def predicting(model: nn.Module, world: World | None, full_precision: bool) -> Iterator[None]:
    """`model` is in evaluation mode. With a `world`, every rank gets rank 0's buffers."""
    low = {backbone: backbone.low_precision for backbone in backbones(model).values()}
    was_training, precision = model.training, exact_fp32() if full_precision else nullcontext()
    try:
        with torch.no_grad(), devices.without_kernel_search(), precision:
            if world:
                share_buffers(model, world)
            for backbone in low if full_precision else ():
                backbone.low_precision = None
            model.eval()
            yield
    finally:
        model.train(was_training)
        for backbone, dtype in low.items():
            backbone.low_precision = dtype
