"""What a result records of its shards, from which reports judge a copy of a benchmark."""

import hashlib
from collections.abc import Iterable
from typing import Any

from msda_dist.data.manifest import Domain, Manifest
from msda_dist.data.sources.descriptions import benchmarks


def describe_shards(manifest: Manifest, domains: Iterable[str]) -> dict[str, Any]:
    used = {name: manifest.domains[name] for name in domains}
    digest = hashlib.sha256("\n".join(manifest.classes).encode()).hexdigest()
    built_as = filter(None, (benchmarks().get(domain.benchmark or "") for domain in used.values()))
    return {
        "stored_size": manifest.stored_size,
        "counts": {name: _counts(domain) for name, domain in used.items()},
        "wrong_classes": any(each.classes_sha256 not in ("", digest) for each in built_as),
    }


def _counts(domain: Domain) -> dict[str, int]:
    """The images in each split and in all. A domain that was not split has only the total."""
    counts: dict[str, int] = {name: split.count for name, split in domain.splits.items()}
    is_split = len(counts) > 1 or (domain.benchmark and domain.protocol == "split")
    by_split = {"train": 0, "val": 0, "test": 0} | counts if is_split else {}
    return {"all": sum(counts.values())} | by_split
