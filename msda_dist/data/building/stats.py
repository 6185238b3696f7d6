"""Counting a set of shards: by domain and class, its imbalance, and its repeated images."""

from itertools import combinations
from typing import Any

import numpy as np

from msda_dist.data.building.pipeline import manifest_warnings
from msda_dist.data.loading.subsets import stored_splits
from msda_dist.data.manifest import NO_LABEL
from msda_dist.data.store import Store


def shard_stats(store: Store) -> dict[str, Any]:
    """Compute what `msda shards info` shows. Only the indexes are read, and no shard."""
    manifest = store.manifest
    indexes = {
        name: {split: store.rows(subset) for split, subset in stored_splits(manifest, name).items()}
        for name in manifest.domains
    }
    return {
        "classes": manifest.classes,
        "stored_size": manifest.stored_size,
        "domains": {name: _domain(name, splits, store) for name, splits in indexes.items()},
        "shared_images": _shared(indexes),
        "notes": list(manifest_warnings(manifest)),
    }


def _domain(name: str, splits: dict[str, np.ndarray], store: Store) -> dict[str, Any]:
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


def _shared(indexes: dict[str, dict[str, np.ndarray]]) -> list[dict[str, Any]]:
    """Count the images whose pixels recur in two domains, or in two splits of one domain."""
    domains = {name: np.concatenate(list(splits.values())) for name, splits in indexes.items()}
    pairs = list(combinations(domains.items(), 2))
    for name, splits in indexes.items():
        pairs += combinations(((f"{name}/{split}", rows) for split, rows in splits.items()), 2)
    return [
        {"between": [one, other], "count": count}
        for (one, first), (other, second) in pairs
        if (count := len(np.intersect1d(first["content"], second["content"])))
    ]
