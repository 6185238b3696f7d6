"""What the host prepares for one rank's slots of each step: images, facts and random choices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from msda_dist.data.augment.params import feature_params, strong_params, weak_params
from msda_dist.data.batch import Needs
from msda_dist.data.loading.assembly import HostBatch, Rows
from msda_dist.data.loading.device_decoding import Encoded
from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.sampler import Sampler
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Sample, Subset
from msda_dist.data.manifest import Shard
from msda_dist.data.settings import AugmentSettings, DataSettings
from msda_dist.randomness import Draws

_PARAMS = {"weak": weak_params, "strong": strong_params}


@dataclass
class BatchLoader:
    splits: Splits
    reader: Reader
    needs: Needs
    data: DataSettings
    augment: AugmentSettings
    seed: int
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        subsets, self._domains, shares = zip(*self.splits.strata, strict=True)
        self._sources = self._order(subsets, self.data.source_batch, "source", shares)
        self._target = self._order((self.splits.target,), self.data.target_batch, "target")
        self._own = self._slots(self.data.source_batch)
        self._target_slots = self._slots(self.data.target_batch if self.needs.target else 0)
        partners = self._sources.partners(self._own) if self.needs.mixing else self._own
        self._source_slots = np.concatenate([self._own, np.setdiff1d(partners, self._own)])
        row_of = {slot: row for row, slot in enumerate(self._source_slots)}
        self._partner_rows = np.array([row_of[slot] for slot in partners])
        self._label_map = np.array(self.splits.label_map)

    @property
    def images_per_step(self) -> int:
        """Over all ranks. An image counts once, however many views it has."""
        return self.data.source_batch + (self.data.target_batch if self.needs.target else 0)

    def shards(self, step: int) -> Iterator[Shard]:
        return (sample.shard for _, sample in chain(*self._samples(step)))

    def load(self, step: int) -> HostBatch:
        source, target = self._samples(step)
        return HostBatch(self._source_rows(step, source), self._target_rows(step, target))

    def _source_rows(self, step: int, samples: list[tuple[int, Sample]]) -> Rows:
        images, stored_labels = self._read(samples)
        labels, count = self._label_map[stored_labels], len(self._own)
        draws = Draws(self.seed, step, "source", self._source_slots)
        own = replace(draws, slots=self._own)
        params = self._params(draws, self.needs.source)
        if self.needs.mixing:
            params["mix"] = self.needs.mixing.params(own, *self.data.height_width)
        domains, partners = (
            [self._domains[subset] for subset, _ in samples[:count]],
            self._partner_rows,
        )
        more = domains, labels[:count], labels[partners], partners
        return Rows(images, _facts(own, self.needs.source, samples[:count], *more), params)

    def _target_rows(self, step: int, samples: list[tuple[int, Sample]]) -> Rows:
        draws, views = Draws(self.seed, step, "target", self._target_slots), self.needs.target
        images, _ = self._read(samples)
        return Rows(images, _facts(draws, views, samples), self._params(draws, views))

    def _read(self, samples: list[tuple[int, Sample]]) -> tuple[Any, np.ndarray]:
        if self.data.decode == "host" or self.reader.width:
            return self.reader.inputs([sample for _, sample in samples])
        files, labels = self.reader.stored([sample for _, sample in samples])
        return Encoded(files, self.data.height_width, self.data.fit), labels

    def _params(self, draws: Draws, views: Sequence[str]) -> dict[str, torch.Tensor]:
        if width := self.reader.width:
            return {v: feature_params(draws, v, self.augment, width) for v in views}
        return {v: _PARAMS[v](draws, self.augment, *self.data.height_width) for v in views}

    def _samples(self, step: int) -> tuple[list[tuple[int, Sample]], list[tuple[int, Sample]]]:
        source = self._sources.samples(step, self._source_slots)
        return source, self._target.samples(step, self._target_slots)

    def _order(
        self, subsets: tuple[Subset, ...], batch: int, side: str, shares: Sequence[int] = ()
    ) -> Sampler:
        lanes, window = self.data.lanes, self.data.shuffle_window
        return Sampler(subsets, batch, self.seed, side, lanes, window, shares)

    def _slots(self, batch: int) -> np.ndarray:
        return np.arange(batch // self.ranks) + self.rank * (batch // self.ranks)


def _facts(
    draws: Draws, views: Sequence[str], samples: list[tuple[int, Sample]], *more: Any
) -> torch.Tensor:
    keys, ids = [draws.keys(view).numpy() for view in views], [sample.id for _, sample in samples]
    return torch.from_numpy(np.array([*keys, draws.slots, ids, *more], np.int64))
