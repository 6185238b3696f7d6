"""One rank's batches: its slots of each step, decoded on the host, augmented on the device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.batch import Batch, Needs, Source, Target, View
from msda_dist.data.manifest import Shard
from msda_dist.data.order import Order
from msda_dist.data.parts import Part, Sample
from msda_dist.data.plan import Plan
from msda_dist.data.reader import Reader
from msda_dist.data.settings import AugmentSettings, DataSettings
from msda_dist.data.transfer import beside
from msda_dist.data.views import strong_view, weak_view
from msda_dist.randomness import Draws

_VIEWS = {"weak": weak_view, "strong": strong_view}


class Loaded(NamedTuple):
    """A step's samples on the host. Source rows are the rank's own, then partners from beyond."""

    source_images: Tensor
    source_facts: Tensor
    """[3, rows]: ids, domains and labels."""
    target_images: Tensor
    target_ids: Tensor


@dataclass
class Feed:
    plan: Plan
    reader: Reader
    needs: Needs
    data: DataSettings
    augment: AugmentSettings
    seed: int
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        self._sources = self._order(self.plan.labelled, self.data.source_batch, "source")
        self._target = self._order((self.plan.target,), self.data.target_batch, "target")
        self._own = self._slots(self.data.source_batch)
        self._target_slots = self._slots(self.data.target_batch if self.needs.target else 0)
        partners = self._sources.partners(self._own) if self.needs.mixing else self._own
        self._source_slots = np.concatenate([self._own, np.setdiff1d(partners, self._own)])
        row_of = {slot: row for row, slot in enumerate(self._source_slots)}
        self._partner_rows = np.array([row_of[slot] for slot in partners])
        self._label_map = np.array(self.plan.label_map)

    @property
    def images_per_step(self) -> int:
        """Over all ranks. An image counts once, however many views it has."""
        return self.data.source_batch + (self.data.target_batch if self.needs.target else 0)

    def shards(self, step: int) -> Iterator[Shard]:
        return (sample.shard for _, sample in chain(*self._samples(step)))

    def load(self, step: int) -> Loaded:
        source, target = self._samples(step)
        images, labels = self.reader.read([sample for _, sample in source])
        facts = [[s.id for _, s in source], [part for part, _ in source], self._label_map[labels]]
        return Loaded(
            images,
            torch.from_numpy(np.array(facts)),
            self.reader.read([sample for _, sample in target])[0],
            torch.tensor([sample.id for _, sample in target], dtype=torch.long),
        )

    def batch(self, loaded: Loaded, step: int, progress: Tensor) -> Batch:
        """The views of `loaded`, with the device and dtype of `progress`."""
        loaded = Loaded(*(tensor.to(progress.device, non_blocking=True) for tensor in loaded))
        return Batch(
            self._source(loaded, step, progress.dtype),
            self._target_rows(loaded, step, progress.dtype),
            progress,
        )

    def _source(self, loaded: Loaded, step: int, dtype: torch.dtype) -> Source:
        images, count = loaded.source_images, len(self._own)
        draws = Draws(self.seed, step, "source", self._source_slots)
        own = replace(draws, slots=self._own)
        partners = beside(images, self._partner_rows)
        shares = torch.ones(count, dtype=dtype, device=images.device)
        views: dict[str, View] = {}
        for name in self.needs.source:
            pixels = _VIEWS[name](images, draws, self.augment).to(dtype)
            if name == "strong" and self.needs.mixing:
                pixels, shares = self.needs.mixing(pixels[:count], pixels[partners], own)
            views[name] = _view(pixels[:count], own, name)
        ids, domains, labels = (fact[:count].clone() for fact in loaded.source_facts)
        partner_labels = loaded.source_facts[2, partners]
        return Source(
            views, beside(images, self._own), ids, domains, labels, partner_labels, shares
        )

    def _target_rows(self, loaded: Loaded, step: int, dtype: torch.dtype) -> Target:
        images, draws = loaded.target_images, Draws(self.seed, step, "target", self._target_slots)
        views: dict[str, View] = {
            name: _view(_VIEWS[name](images, draws, self.augment).to(dtype), draws, name)
            for name in self.needs.target
        }
        return Target(views, beside(images, self._target_slots), loaded.target_ids)

    def _samples(self, step: int) -> tuple[list[tuple[int, Sample]], list[tuple[int, Sample]]]:
        source = self._sources.samples(step, self._source_slots)
        return source, self._target.samples(step, self._target_slots)

    def _order(self, parts: tuple[Part, ...], batch: int, side: str) -> Order:
        return Order(parts, batch, self.seed, side, self.data.lanes, self.data.shuffle_window)

    def _slots(self, batch: int) -> np.ndarray:
        return np.arange(batch // self.ranks) + self.rank * (batch // self.ranks)


def as_input(pixels: Tensor) -> Tensor:
    """Real-valued [n, height, width, 3] from 0 to 255, as a network takes it: channels last."""
    return pixels.permute(0, 3, 1, 2) / 255


def _view(pixels: Tensor, draws: Draws, name: str) -> View:
    return View(as_input(pixels), beside(pixels, draws.keys(name).numpy()))
