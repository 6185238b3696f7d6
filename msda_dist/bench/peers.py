"""The loops that a user would write: eager, with `ImageFolder` and torchvision's transforms.

These loops call the method's loss in the run's precision, so their forward and backward passes are
ours, except that they use torch's convolutions and no ghost groups.
"""

import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

from msda_dist import devices
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.data.batch import Batch, LabelledStream, UnlabelledStream, View
from msda_dist.data.images import GREY
from msda_dist.data.loading.decoding import is_jpeg
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.ddp import wrap_in_ddp
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.objective import Objective
from msda_dist.engine.optimiser import build_optimiser
from msda_dist.engine.world import World
from msda_dist.job.preparation import Prepared
from msda_dist.models.backbone import main_backbone

_IMAGES_UNPACKED = 2048


def peer_config(config: Config) -> Config:
    """Ghost groups would slow a peer down, so it has stock BatchNorm. Micro-batches need them."""
    if config.model.norm == "ghost" and config.engine.micro_batches == 1:
        return replaced(config, {"model.norm": "local"})
    return config


class PeerLoop:
    """A research script's loop, or with `careful` an engineer's.

    The careful one has channels-last and a fused optimiser, sends its images as uint8, and never
    waits for the device to read the loss.
    """

    def __init__(self, prepared: Prepared, world: World, scratch: Path, careful: bool) -> None:
        config, method, splits = prepared.config, prepared.method, prepared.splits
        self._prepared, self._world, self._careful = prepared, world, careful
        precision = prepared.numerics.precision
        numerics = Numerics(precision, None, fast_convolutions=False)
        objective = Objective(method, world.device, numerics)
        self._dtype = numerics.dtype
        self._layout = torch.channels_last if careful else torch.contiguous_format
        for parameter in objective.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=self._layout)
        self._phases, self._state = objective.phases_at(0), objective.state
        self._scaler = torch.amp.GradScaler(world.device.type, enabled=precision == "fp16")
        self._optimiser = build_optimiser(method, config.optim, fused=careful)
        for group in self._optimiser.param_groups:
            group["lr"] *= 1e-6  # As in our warm-up: the same work, and no divergence.
        self._model: nn.Module = objective
        if world.size > 1:
            self._model = wrap_in_ddp(objective, find_unused=len(objective.phases) > 1)
        data, needs = config.data, method.needs
        reader = ShardReader(prepared.store, data.height_width, data.fit)
        source = _unpacked(splits.labelled, reader, scratch / "source", self._views(needs.source))
        self._streams = [(source, data.source_batch)]
        if needs.target:
            target = _unpacked(
                [splits.target], reader, scratch / "target", self._views(needs.target)
            )
            self._streams.append((target, data.target_batch))
        self._loaders: list[Iterator[Any]] = []

    def use_workers(self, workers: int) -> None:
        """Start the loaders of the source and of the target, with `workers` processes each."""
        with warnings.catch_warnings(action="ignore"):  # Torch warns of more workers than cores.
            self._loaders = [
                iter(
                    DataLoader(
                        images,
                        batch // self._world.size,
                        sampler=RandomSampler(images, num_samples=2**40),
                        num_workers=workers,
                        pin_memory=devices.is_gpu(self._world.device),
                        multiprocessing_context="fork" if workers else None,
                    )
                )
                for images, batch in self._streams
            ]

    def close(self) -> None:
        self._loaders = []

    def step(self) -> None:
        batch = self._batch()
        for phase in self._phases:
            loss, *_ = self._model(batch, phase)
            self._optimiser.zero_grad()
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimiser)
            self._scaler.update()
        self._state.advance(batch, 0)
        if not self._careful:
            loss.item()

    def _batch(self) -> Batch:
        device, prepared = self._world.device, self._prepared
        (source, labels), *target = map(next, self._loaders)
        labels = labels.to(device, non_blocking=True) % len(prepared.splits.classes)
        views, slots = self._on_device(source)
        shares = torch.ones(len(labels), dtype=self._dtype, device=device)
        if mixing := prepared.method.needs.mixing:
            share = random.betavariate(mixing.alpha, mixing.alpha)
            images, keys = views["strong"]
            views["strong"] = View(share * images + (1 - share) * images.roll(1, 0), keys)
            shares *= share
        domains = slots % len(prepared.splits.labelled)
        target_views, target_slots = self._on_device(target[0][0] if target else {})
        return Batch(
            LabelledStream(views, slots, slots, domains, labels, labels.roll(1), shares),
            UnlabelledStream(target_views, target_slots, target_slots),
            torch.zeros((), dtype=self._dtype, device=device),
        )

    def _on_device(self, views: dict[str, Tensor]) -> tuple[dict[str, View], Tensor]:
        device, rows = self._world.device, max(map(len, views.values()), default=0)
        slots = torch.arange(rows, device=device) + rows * self._world.rank
        backbone = main_backbone(self._prepared.method)
        made = {}
        for name, images in views.items():
            images = images.to(device, non_blocking=True).to(
                self._dtype, memory_format=self._layout
            )
            made[name] = View(
                backbone.inputs_from(images / 255 if self._careful else images), slots
            )
        return made, slots

    def _views(self, names: Sequence[str]) -> Callable[[Image.Image], dict[str, Tensor]]:
        settings, size = self._prepared.config.augment, self._prepared.config.data.height_width
        resize = transforms.Resize(size)
        weak = [
            transforms.RandomCrop(size, round(settings.shift * min(size)), padding_mode="reflect"),
            transforms.RandomHorizontalFlip(0.5 * settings.flip),
        ]
        if settings.crop_area < 1:
            weak.insert(0, transforms.RandomResizedCrop(size, (settings.crop_area, 1)))
        bilinear = transforms.InterpolationMode.BILINEAR
        operations = transforms.RandAugment(settings.rounds, interpolation=bilinear, fill=GREY)
        to_tensor = transforms.PILToTensor() if self._careful else transforms.ToTensor()
        grey = GREY if self._careful else GREY / 255
        cutout = transforms.RandomErasing(1, (settings.cutout**2,) * 2, (1, 1), grey)
        views = {
            "weak": transforms.Compose([*weak, to_tensor]),
            "strong": transforms.Compose([*weak, operations, to_tensor, cutout]),
        }

        def make(image: Image.Image) -> dict[str, Tensor]:
            image = resize(image)
            return {name: views[name](image) for name in names}

        return make


def _unpacked(
    subsets: Sequence[Subset], reader: ShardReader, folder: Path, views: Callable
) -> ImageFolder:
    """A fair sample of the stored images, as files in class folders."""
    share = min(1, _IMAGES_UNPACKED / sum(map(len, subsets)))
    samples = [s for subset in subsets for s in subset.between(0, max(1, int(share * len(subset))))]
    for sample, stored, label in zip(samples, *reader.stored(samples), strict=True):
        path = folder / str(label) / f"{sample.id}.{'jpg' if is_jpeg(stored) else 'png'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(stored)
    return ImageFolder(folder, views)
