"""`msda shards info`"""

import argparse
import json
from collections.abc import Collection
from typing import Any

from msda_dist.cli.tables import print_table

_MAX_LEAKS = 20


def register(actions: Any) -> None:
    parser = actions.add_parser("info", help="count images, and find imbalance and leaks")
    parser.add_argument("root", metavar="DIR", help="a folder or URL of shards")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.data.building.stats import MAX_DOMAIN_COLUMNS, shard_stats
    from msda_dist.data.store import open_store

    stats = shard_stats(open_store(arguments.root))
    if arguments.json:
        print(json.dumps(stats, indent=2))
        return
    domains = stats["domains"]
    by_class, totals = _by_class(stats), _totals(domains.values())
    if len(domains) <= MAX_DOMAIN_COLUMNS:
        rows = [[name, *(f"{n:,}" for n in counts)] for name, counts in by_class.items()]
        print_table([["class", *domains], *rows, *([f"({n})", *r] for n, r in totals.items())])
    else:
        rows = [[name, f"{sum(n):,}", f"{sum(map(bool, n)):,}"] for name, n in by_class.items()]
        print_table([["class", "images", "domains"], *rows])
        print()
        print_table([["domain", *totals], *zip(domains, *totals.values(), strict=True)])
    shards, size = (sum(each[key] for each in domains.values()) for key in ("shards", "bytes"))
    print(f"{shards} shards, {size / 1e6:,.1f} MB, at most {stats['stored_size']} px.")
    leaks = sorted(stats["shared_images"], key=lambda each: -each["count"])
    for leak in leaks[:_MAX_LEAKS]:
        print(f"Leak: {' and '.join(leak['between'])} share {leak['count']:,} identical image(s).")
    if smaller := leaks[_MAX_LEAKS:]:
        print(f"--json has {len(smaller):,} more leak(s).")
    if not leaks:
        print("No identical image is shared between domains or between splits.")
    for note in stats["notes"]:
        print(f"Warning: {note}")


def _by_class(stats: dict[str, Any]) -> dict[str, list[int]]:
    domains = stats["domains"].values()
    return {name: [each["classes"][name] for each in domains] for name in stats["classes"]}


def _totals(domains: Collection[dict[str, Any]]) -> dict[str, list[str]]:
    """Each figure, for each domain."""
    counts = {
        "no label": [each["count"] - each["labelled"] for each in domains],
        "all": [each["count"] for each in domains],
    }
    splits = [s for s in ("train", "val", "test") if any(s in each["splits"] for each in domains)]
    if len(splits) > 1:
        counts |= {s: [each["splits"].get(s, 0) for each in domains] for s in splits}
    counts["repeats of another image"] = [each["repeats"] for each in domains]
    ratios = [f"{each['imbalance']:.1f}×" if each["imbalance"] else "" for each in domains]
    figures = {name: [f"{n:,}" for n in row] for name, row in counts.items()}
    return figures | {"imbalance: largest class over smallest": ratios}
