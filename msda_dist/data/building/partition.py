"""Dividing a domain's images into shards, and summarising the written shards for the manifest."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from msda_dist.data.building.pool import ParallelMap
from msda_dist.data.building.writer import Receipt, ShardSpec
from msda_dist.data.images import UnreadableImage, high_bit_range
from msda_dist.data.libraries import MissingLibrary
from msda_dist.data.manifest import Domain, Split
from msda_dist.data.names import name_key
from msda_dist.data.pixel_rule import Levels, PixelRule
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.reader import Entry
from msda_dist.errors import InputError

MAX_UNREADABLE_SHARE = 0.05

T = TypeVar("T")


class Partition:
    """One domain's images, sorted by their hashes. That shuffles them without using the labels."""

    def __init__(
        self, name: str, entries: list[Entry], rule: PixelRule, parallel_map: ParallelMap
    ) -> None:
        chunks = _chunks([entry.original for entry in entries], 256)
        found = list(
            chain.from_iterable(parallel_map(_hashes_and_ranges, chunks, f"Reading {name}"))
        )
        self.rule = rule.fitted(values for _, values in found)
        self.name, self._entry_count = name, len(entries)
        self.skipped: list[tuple[FileRef, str]] = []
        """Each unreadable file, with the reason."""
        self._splits: dict[str, list[tuple[bytes, Entry]]] = defaultdict(list)
        for (digest, _), entry in zip(found, entries, strict=True):
            if isinstance(digest, bytes):
                self._splits[entry.split].append((digest, entry))
            else:
                self.skipped.append((entry.original, digest))
        self._check_skipped()
        for members in self._splits.values():
            members.sort(key=lambda pair: (pair[0], pair[1].path))
        self.origin = _digest(
            [(s, _digest(_identities(m))) for s, m in sorted(self._splits.items())]
        )

    def shard_specs(
        self, folder: Path, classes: Sequence[str], size: int, shard_samples: int
    ) -> Iterator[ShardSpec]:
        labels = {name_key(name): label for label, name in enumerate(classes)}
        for split, members in sorted(self._splits.items()):
            for number, chunk in enumerate(_chunks(members, shard_samples)):
                stem = f"{_folder_name(self.name)}/{split}-{number:05d}"
                digest = _digest([size, self.rule.model_dump(), list(labels), _identities(chunk)])
                entries = [entry for _, entry in chunk]
                yield ShardSpec(folder, stem, entries, labels, size, self.rule, digest)

    def summary(self, done: Sequence[tuple[ShardSpec, Receipt]], class_count: int) -> Domain:
        paths, by_split, grouped = set(), defaultdict(list), set()
        for spec, receipt in done:
            for row, entry in enumerate(spec.entries):
                if row in receipt.unreadable:
                    self.skipped.append((entry.original, receipt.unreadable[row]))
                else:
                    paths.add(entry.path)
                if entry.group:
                    grouped.add(entry.split)
            if receipt.shard:
                by_split[spec.entries[0].split].append(receipt)
        self._check_skipped()
        splits: dict[Any, Split] = {
            split: _split(receipts, class_count, split in grouped)
            for split, receipts in by_split.items()
        }
        return Domain(count=len(paths), origin=self.origin, pixels=self.rule, splits=splits)

    def _check_skipped(self) -> None:
        self.skipped.sort(key=lambda pair: str(pair[0]))
        count, total = len(self.skipped), self._entry_count
        if count == total or count > max(1, MAX_UNREADABLE_SHARE * total):
            raise InputError(
                f"{count:,} of the {total:,} images of '{self.name}' are unreadable, and the limit "
                f"is {MAX_UNREADABLE_SHARE:.0%}. Replace or remove them:\n  "
                + "\n  ".join(f"{file}: {why}" for file, why in self.skipped[:20])
            )


def _split(receipts: list[Receipt], class_count: int, grouped: bool) -> Split:
    counts = Counter(label for receipt in receipts for label in receipt.labels)
    return Split(
        class_counts=tuple(counts[label] for label in range(class_count)),
        grouped=grouped,
        shards=tuple(receipt.shard for receipt in receipts if receipt.shard),
    )


def _folder_name(domain: str) -> str:
    """A name that is safe in a URL, a brace pattern and a sample key, and unique to `domain`."""
    safe = re.sub(r"[^a-z0-9_-]+", "_", domain.lower())[:48]
    return safe if safe == domain else f"{safe}-{hashlib.sha256(domain.encode()).hexdigest()[:8]}"


def _hashes_and_ranges(originals: Sequence[FileRef]) -> list[tuple[bytes | str, Levels | None]]:
    """Return each file's SHA-256, or the reason why it cannot be read, and any range of values."""
    found: list[tuple[bytes | str, Levels | None]] = []
    for original in originals:
        try:
            content = original.read()
            found.append((hashlib.sha256(content).digest(), high_bit_range(content)))
        except UnreadableImage as error:
            found.append((str(error), None))
        except MissingLibrary as error:
            raise MissingLibrary(f"Cannot read {original}: {error}") from None
    return found


def _identities(members: Sequence[tuple[bytes, Entry]]) -> list[tuple[str | None, ...]]:
    return [(d.hex(), e.path, e.class_name and name_key(e.class_name), e.group) for d, e in members]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _chunks(items: list[T], length: int) -> list[list[T]]:
    return [items[start : start + length] for start in range(0, len(items), length)]
