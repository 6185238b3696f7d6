"""Counting a set of shards: by domain and class, its imbalance, and its repeated images."""

from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np

from msda_dist.data.building.pipeline import manifest_warnings
from msda_dist.data.manifest import NO_LABEL, Manifest
from msda_dist.data.store import Store

MAX_DOMAIN_COLUMNS = 12
"""With more domains than this, a table has no column for each."""
_MAX_CLASSES, _MAX_PARTS_IN_PAIRS = 32, 10


def shard_stats(store: Store) -> dict[str, Any]:
    """Compute what `msda shards info` shows. Only the indexes are read, and no shard."""
    manifest = store.manifest
    indexes: dict[str, dict[str, np.ndarray]] = {
        name: {
            split: np.concatenate([store.index(shard) for shard in stored.shards])
            for split, stored in domain.splits.items()
        }
        for name, domain in manifest.domains.items()
    }
    return {
        "classes": manifest.classes,
        "stored_size": manifest.stored_size,
        "domains": {name: _domain_stats(name, splits, store) for name, splits in indexes.items()},
        "shared_images": _shared_images(indexes),
        "notes": list(manifest_warnings(manifest)),
    }


def class_table(manifest: Manifest) -> list[list[str]]:
    """The images of each class in each domain, on one screen: a misread layout shows here."""
    columns = {}
    for name, domain in manifest.domains.items():
        by_split = (split.class_counts for split in domain.splits.values())
        counts = [sum(each) for each in zip(*by_split, strict=True)]
        columns[name] = [*counts, max(0, domain.count - domain.labelled)]
    if len(columns) > MAX_DOMAIN_COLUMNS:
        totals = [sum(each) for each in zip(*columns.values(), strict=True)]
        columns = {f"all {len(columns):,} domains": totals}
    *counted, unlabelled = zip([*manifest.classes, "(no label)"], *columns.values(), strict=True)
    if len(counted) > _MAX_CLASSES:
        counted.sort(key=lambda row: -sum(row[1:]))
        middle = slice(_MAX_CLASSES // 2, -_MAX_CLASSES // 2)
        _, *rest = zip(*counted[middle], strict=True)
        counted[middle] = [(f"({len(counted[middle]):,} classes between)", *map(sum, rest))]
    rows = [*counted, unlabelled] if any(unlabelled[1:]) else counted
    return [["class", *columns], *([name, *(f"{n:,}" for n in row)] for name, *row in rows)]


def _domain_stats(name: str, splits: dict[str, np.ndarray], store: Store) -> dict[str, Any]:
    classes, domain = store.manifest.classes, store.manifest.domains[name]
    rows = np.concatenate(list(splits.values()))
    if len(rows) > domain.count:  # Lists have put some images in two splits.
        rows = _without_overlap(list(splits.values()))
    labels = rows["label"][rows["label"] != NO_LABEL]
    counts = np.bincount(labels, minlength=len(classes))
    return {
        "count": domain.count,
        "labelled": len(labels),
        "repeats": len(rows) - len(np.unique(rows["content"])),
        "imbalance": float(counts.max() / counts[counts > 0].min()) if len(labels) else None,
        "benchmark": domain.benchmark,
        "protocol": domain.protocol,
        "shards": len(domain.shards),
        "bytes": sum(shard.size for shard in domain.shards),
        "splits": {split: len(index) for split, index in splits.items()},
        "classes": dict(zip(classes, counts.tolist(), strict=True)),
    }


def _without_overlap(splits: list[np.ndarray]) -> np.ndarray:
    rows, *others = sorted(splits, key=len, reverse=True)
    for other in others:
        rows = np.concatenate([rows, other[~np.isin(other["content"], rows["content"])]])
    return rows


def _shared_images(indexes: dict[str, dict[str, np.ndarray]]) -> list[dict[str, Any]]:
    """Count the images whose pixels recur in two domains, or in two splits of one domain."""
    found = _overlaps(
        {name: np.concatenate([*splits.values()]) for name, splits in indexes.items()}
    )
    for name, splits in indexes.items():
        found += _overlaps({f"{name}/{split}": rows for split, rows in splits.items()})
    return found


def _overlaps(parts: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Count the images that pairs of parts share. An image in many parts lists them together."""
    names, contents = list(parts), [np.unique(rows["content"]) for rows in parts.values()]
    owners = np.repeat(np.arange(len(names)), [len(each) for each in contents])
    every = np.concatenate(contents)
    order = np.argsort(every, kind="stable")
    _, starts, copies = np.unique(every[order], return_index=True, return_counts=True)
    counts = Counter[tuple[int, ...]]()
    for start, count in zip(starts[copies > 1], copies[copies > 1], strict=True):
        sharing = tuple(owners[order[start : start + count]].tolist())
        counts.update(combinations(sharing, 2) if count <= _MAX_PARTS_IN_PAIRS else [sharing])
    return [
        {"between": [names[n] for n in sharing], "count": count}
        for sharing, count in sorted(counts.items())
    ]
