"""Which stored images belong together: those of one named group, and copies of one image."""

import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from msda_dist.data.copies import SIGNATURE, copy_numbers, signature
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.manifest import NO_GROUP
from msda_dist.data.store import DamagedShard, Store
from msda_dist.progress import track
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import replacing

FORMAT_VERSION = 1
"""Of the cached copies. Raise it when the search changes."""

_IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Groups:
    """Its methods take parts of `images`. Nothing is read until one is called."""

    store: Store
    images: Subset
    counts_copies: bool
    """Whether near copies are searched for, which decodes every image once on a machine."""

    @cached_property
    def with_copies(self) -> "Groups":
        return self if self.counts_copies else replace(self, counts_copies=True)

    def of(self, subset: Subset) -> np.ndarray:
        """For each image, a number that it shares with the rest of its group and no other image.

        An image that no table puts in a group joins that of its copies. Without `counts_copies`
        that goes only for exact copies, and only in data that has named groups.
        """
        if not (self.counts_copies or self._has_named_groups):
            return subset.sample_ids().astype(np.uint64)
        index = self.store.rows(subset)
        unnamed = index["content"]
        if self.counts_copies:
            unnamed = self._groups_of_unnamed[np.searchsorted(self._contents, unnamed)]
        return np.where(index["group"] == NO_GROUP, unnamed, index["group"])

    def copies(self, subset: Subset) -> np.ndarray:
        """For each image, a number that it shares with its copies alone."""
        contents = self.store.rows(subset)["content"]
        if not self.counts_copies:
            return contents
        return self._first_copies[np.searchsorted(self._contents, contents)]

    def have_copy_in(self, subset: Subset, *others: Subset) -> np.ndarray:
        """A flag for each image of `subset`."""
        copies = self.copies(subset)
        return np.isin(copies, np.concatenate([copies[:0], *map(self.copies, filter(len, others))]))

    @cached_property
    def _has_named_groups(self) -> bool:
        shards = {segment.shard.path for segment in self.images.segments}
        splits = [s for each in self.store.manifest.domains.values() for s in each.splits.values()]
        return any(split.grouped and split.shards[0].path in shards for split in splits)

    @cached_property
    def _index(self) -> np.ndarray:
        return self.store.rows(self.images)

    @cached_property
    def _contents(self) -> np.ndarray:
        """The distinct hashes of pixels, in order. The next two have an entry for each."""
        return np.unique(self._index["content"])

    @cached_property
    def _first_copies(self) -> np.ndarray:
        """The lowest hash among each image's copies."""
        digest = hashlib.sha256(b"%d " % FORMAT_VERSION + self._contents.tobytes()).hexdigest()
        path = cache_home() / "copies" / f"{digest[:32]}.npz"
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), path.open("rb") as file:
            return np.load(file)["first_copies"]
        rows = np.unique(self._index["content"], return_index=True)[1]
        is_first = np.isin(np.arange(len(self.images)), rows)
        in_stored_order = _signatures(self.store, self.images.where(is_first))
        numbers = copy_numbers(in_stored_order[rows.argsort().argsort()], self._contents)
        found = self._contents[np.unique(numbers, return_index=True)[1][numbers]]
        with suppress(OSError):  # Without a cache, the next command searches again.
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, is_shared=True) as scratch, scratch.open("wb") as written:
                np.savez(written, first_copies=found)
        return found

    @cached_property
    def _groups_of_unnamed(self) -> np.ndarray:
        """Copies never join two named groups: one blank frame would chain all videos into one."""
        sets, numbers = np.unique(self._first_copies, return_inverse=True)
        named = np.full(len(sets), NO_GROUP, np.uint64)
        of_images = numbers[np.searchsorted(self._contents, self._index["content"])]
        np.maximum.at(named, of_images, self._index["group"])
        return np.where(named == NO_GROUP, sets, named)[numbers]


def _signatures(store: Store, images: Subset) -> np.ndarray:
    """Each image is decoded whole, since JPEG's quick decoding at a smaller size shifts it."""
    reader, samples = ShardReader(store, (8, 8), "squash"), list(images)
    found, starts = np.empty(len(samples), SIGNATURE), range(0, len(samples), _IMAGES_AT_ONCE)
    for start in track(starts, len(starts), "Reading the images to find copies"):
        some = samples[start : start + _IMAGES_AT_ONCE]
        for row, file in enumerate(reader.files(some), start):
            try:
                found[row] = signature(Image.open(io.BytesIO(file), formats=("JPEG", "PNG")))
            except (ValueError, OSError, SyntaxError):  # The last is Pillow's for a broken PNG.
                problem = f"has no image at sample {samples[row].row}"
                raise DamagedShard.at(store, samples[row].shard, problem) from None
    return found
