"""What the host prepares for one rank's slots of each step: values, fields and random draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch

from msda_dist.data.augment.mix import Mixing
from msda_dist.data.batch import Needs
from msda_dist.data.loading.assembly import HostBatch, HostStream, to_device
from msda_dist.data.loading.device_cache import DeviceCache
from msda_dist.data.loading.inputs import Inputs
from msda_dist.data.loading.reader import to_id_array
from msda_dist.data.loading.sampler import Sampler
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Sample, Subset
from msda_dist.data.manifest import Shard
from msda_dist.data.settings import AugmentSettings, DataSettings
from msda_dist.data.store import Store
from msda_dist.randomness import Draws


class _StreamSlots:
    """The slots of one stream that a rank fills. A stream without views has none."""

    def __init__(
        self,
        sampler: Sampler,
        views: Sequence[str],
        rank: int,
        ranks: int,
        domains: Sequence[int] | None = None,
        mixing: Mixing | None = None,
    ) -> None:
        """`domains` has the domain of each of the sampler's subsets, if the stream is labelled."""
        self.sampler, self.views, self.domains, self.mixing = sampler, views, domains, mixing
        count = sampler.batch // ranks if views or domains else 0
        self.local = np.arange(count) + rank * count
        partners = sampler.partners(self.local) if mixing else self.local
        self.read = np.concatenate([self.local, np.setdiff1d(partners, self.local)])
        """This rank's slots, and then those of mixing partners on other ranks."""
        row_of = {slot: row for row, slot in enumerate(self.read)}
        self.partner_rows = np.array([row_of[slot] for slot in partners])


@dataclass
class BatchLoader:
    splits: Splits
    inputs: Inputs
    needs: Needs
    data: DataSettings
    augment: AugmentSettings
    seed: int
    rank: int = 0
    ranks: int = 1
    workers: int = 0
    """How many processes should call `load`, ahead of need."""

    def __post_init__(self) -> None:
        whole = ((self.splits.target, len(self.splits.target)),)
        groups, group_shares = zip(*self.splits.target_shares or whole, strict=True)
        target = self._sampler("target", groups, self.data.target_batch, group_shares)
        source, domains = target, None  # Without sources, that stream has no slots.
        if self.splits.strata:
            subsets, domains, shares = zip(*self.splits.strata, strict=True)
            source = self._sampler("source", subsets, self.data.source_batch, shares)
        needs, rank, ranks = self.needs, self.rank, self.ranks
        self._streams = {
            "source": _StreamSlots(source, needs.source, rank, ranks, domains, needs.mixing),
            "target": _StreamSlots(target, needs.target, rank, ranks),
        }
        self._label_map = np.array(self.splits.label_map)
        self.device_cache: DeviceCache | None = None

    @property
    def store(self) -> Store:
        return self.inputs.reader.store

    @property
    def images_per_step(self) -> int:
        """The count over all ranks. An image counts once, however many views it has."""
        return self.ranks * sum(len(slots.local) for slots in self._streams.values())

    @property
    def max_rows(self) -> int:
        """The images that this rank reads for a step of its larger stream."""
        return max(len(slots.read) for slots in self._streams.values())

    def shards(self, step: int) -> Iterator[Shard]:
        """Yield the shards that `load` will read images from, as the caches now stand."""
        for slots in self._streams.values():
            samples = [sample for _, sample in slots.sampler.samples(step, slots.read)]
            is_needed = np.ones(len(samples), bool)
            for cache in self.inputs.reader.cache, self.device_cache:
                if cache is not None:
                    is_needed &= ~cache.has(to_id_array(samples))
            yield from (sample.shard for sample in compress(samples, is_needed))

    def load(self, step: int) -> HostBatch:
        return {name: self._load(step, name, slots) for name, slots in self._streams.items()}

    def on_device(self, loaded: HostBatch, device: torch.device) -> HostBatch:
        """What `load` gave, with every stream's values as a tensor on the device."""
        batch = to_device(loaded, device)
        if (cache := self.device_cache) is None:
            return batch
        return {
            name: stream._replace(values=cache.gather(stream.values))
            for name, stream in batch.items()
        }

    def _values(self, samples: list[Sample]) -> Any:
        read = partial(self.inputs.for_training, decode=self.data.decode)
        if self.device_cache is None:
            return read(samples)
        return self.device_cache.plan(
            to_id_array(samples), lambda rows: read([samples[n] for n in rows])
        )

    def _load(self, step: int, name: str, slots: _StreamSlots) -> HostStream:
        drawn = slots.sampler.samples(step, slots.read)
        samples = [sample for _, sample in drawn]
        draws = Draws(self.seed, step, name, slots.read)
        local_draws, rows = replace(draws, slots=slots.local), drawn[: len(slots.local)]

        fields: dict[str, Any] = {"slots": slots.local, "ids": [sample.id for _, sample in rows]}
        fields |= {f"{view}_keys": local_draws.keys(view).numpy() for view in slots.views}
        if slots.domains:
            labels = self._label_map[self.inputs.reader.labels(samples)]
            if given := self.splits.given:
                labels[:] = [given.get(s.id, n) for (_, s), n in zip(drawn, labels, strict=True)]
            fields["domains"] = [slots.domains[subset] for subset, _ in rows]
            fields["labels"] = labels[: len(rows)]
            fields["partner_labels"] = labels[slots.partner_rows]
            fields["partner_rows"] = slots.partner_rows
        return HostStream(
            self._values(samples),
            list(fields),
            torch.from_numpy(np.array(list(fields.values()), np.int64)),
            {view: self.inputs.view_params(view, draws, self.augment) for view in slots.views},
            slots.mixing.params(local_draws, *self.data.height_width) if slots.mixing else None,
        )

    def _sampler(
        self, name: str, subsets: tuple[Subset, ...], batch: int, shares: Sequence[int] = ()
    ) -> Sampler:
        lanes, window = self.data.lanes, self.data.shuffle_window
        in_turn = name == "source" and self.data.sampling == "equal"
        return Sampler(subsets, batch, self.seed, name, lanes, window, shares, in_turn)
