"""Building a set of shards and its manifest from a user's images."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from msda_dist.data.images import UnreadableImage
from msda_dist.data.layout import Entry, class_key, find_entries
from msda_dist.data.manifest import FORMAT_VERSION, MANIFEST, Domain, Manifest, Split
from msda_dist.data.shard_writer import ShardOrder, Written, write_shard
from msda_dist.errors import InputError
from msda_dist.storage.files import write_json

DEFAULT_SIZE = 256
DEFAULT_SHARD_SAMPLES = 1000
MAX_UNREADABLE_SHARE = 0.05

_BUILDING = ".building"

Track = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Wraps an iterable of known length, to show progress under a title."""


@dataclass(frozen=True)
class Built:
    manifest: Manifest
    skipped: list[str]
    """Each unreadable file, with the reason."""


def build_shards(
    source: Path,
    out: Path,
    *,
    size: int = DEFAULT_SIZE,
    shard_samples: int = DEFAULT_SHARD_SAMPLES,
    unlabelled: Collection[str] = (),
    workers: int = 1,
    track: Track = lambda items, total, title: items,
) -> Built:
    """Write shards to `out`. The manifest comes last, so a folder that has one is whole."""
    _check_is_free(out)
    entries = find_entries(source, out, unlabelled)
    out.mkdir(parents=True, exist_ok=True)
    (out / _BUILDING).touch()
    try:
        with FileLock(out / f"{_BUILDING}.lock", timeout=0):
            if workers == 1:
                built = _build(entries, out, size, shard_samples, map, track)
            else:
                with ProcessPoolExecutor(workers, get_context("fork")) as pool:
                    built = _build(entries, out, size, shard_samples, pool.map, track)
            write_json(out / MANIFEST, built.manifest.model_dump(mode="json"))
    except Timeout:
        raise InputError(f"Another build is writing to {out}. Wait, or change --out.") from None
    for marker in out.glob(f"{_BUILDING}*"):
        marker.unlink()
    return built


def _check_is_free(out: Path) -> None:
    if (out / MANIFEST).exists():
        raise InputError(f"{out} already holds shards. Use them, delete them, or change --out.")
    if out.exists() and not (out / _BUILDING).exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Give --out a new or empty one.")


def _build(
    entries: list[Entry], out: Path, size: int, shard_samples: int, run: Callable, track: Track
) -> Built:
    classes = _class_names(entries)
    labels = {key: label for label, key in enumerate(classes)}
    chunks = _chunks(entries, 256)
    digests = [d for chunk in track(run(_digests, chunks), len(chunks), "Reading") for d in chunk]

    # Sorting by content shuffles the samples without a look at their paths, which hold labels.
    splits: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for _, entry in sorted(zip(digests, entries, strict=True), key=lambda pair: pair[0]):
        splits[entry.domain, entry.split].append(entry)
    orders = [
        ShardOrder(out, f"{_folder_name(domain)}/{split}-{number:05d}", chunk, labels, size)
        for (domain, split), members in sorted(splits.items())
        for number, chunk in enumerate(_chunks(members, shard_samples))
    ]
    results: dict[str, dict[str, list[Written]]] = defaultdict(lambda: defaultdict(list))
    done = track(run(write_shard, orders), len(orders), "Writing")
    for order, written in zip(orders, done, strict=True):
        results[order.entries[0].domain][order.entries[0].split].append(written)

    manifest = Manifest(
        format_version=FORMAT_VERSION,
        stored_size=size,
        classes=tuple(classes.values()),
        domains={name: _domain(name, parts, len(classes)) for name, parts in results.items()},
    )
    return Built(manifest, [line for parts in results.values() for line in _skipped(parts)])


def _domain(name: str, parts: dict[str, list[Written]], class_count: int) -> Domain:
    skipped = _skipped(parts)
    total = len(skipped) + sum(len(each.labels) for part in parts.values() for each in part)
    if len(skipped) == total or len(skipped) > max(1, MAX_UNREADABLE_SHARE * total):
        raise InputError(
            f"{len(skipped)} of the {total} images of '{name}' are unreadable, and the limit is "
            f"{MAX_UNREADABLE_SHARE:.0%}. Replace or remove them:\n  " + "\n  ".join(skipped[:20])
        )
    splits: dict[Any, Split] = {}
    for split, part in parts.items():
        counts = Counter(label for each in part for label in each.labels)
        if shards := tuple(each.shard for each in part if each.shard):
            class_counts = tuple(counts[label] for label in range(class_count))
            splits[split] = Split(class_counts=class_counts, shards=shards)
    return Domain(splits=splits)


def _skipped(parts: dict[str, list[Written]]) -> list[str]:
    return sorted(line for part in parts.values() for each in part for line in each.skipped)


def _class_names(entries: list[Entry]) -> dict[str, str]:
    """Each class's key and its commonest spelling, in label order: alphabetical, 2 before 10."""
    spellings = Counter(entry.class_name for entry in entries if entry.class_name is not None)
    names = {class_key(name): name for name, _ in reversed(spellings.most_common())}
    order = sorted(names, key=lambda key: (re.sub(r"\d+", lambda n: n[0].zfill(20), key), key))
    return {key: names[key] for key in order}


def _folder_name(domain: str) -> str:
    """A name that is safe in a URL, a brace pattern and a sample key, and unique to `domain`."""
    safe = re.sub(r"[^a-z0-9_-]+", "_", domain.lower())[:48]
    return safe if safe == domain else f"{safe}-{hashlib.sha256(domain.encode()).hexdigest()[:8]}"


def _digests(entries: Sequence[Entry]) -> list[bytes]:
    digests = []
    for entry in entries:
        try:
            digests.append(hashlib.sha256(entry.original.read()).digest())
        except UnreadableImage:  # The writer meets it again, and reports it.
            digests.append(b"")
    return digests


def _chunks(entries: list[Entry], length: int) -> list[list[Entry]]:
    return [entries[start : start + length] for start in range(0, len(entries), length)]
