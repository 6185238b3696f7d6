"""`msda shards info`"""

import argparse
import json
from typing import Any

from msda_dist.cli.tables import print_table


def register(actions: Any) -> None:
    parser = actions.add_parser("info", help="count images, and find imbalance and leaks")
    parser.add_argument("root", metavar="DIR", help="a folder or URL of shards")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.data.building.stats import shard_stats
    from msda_dist.data.store import open_store

    found = shard_stats(open_store(arguments.root))
    if arguments.json:
        print(json.dumps(found, indent=2))
        return
    domains = found["domains"].values()

    counts = [(name, [d["classes"][name] for d in domains]) for name in found["classes"]]
    counts.append(("(no label)", [d["count"] - d["labelled"] for d in domains]))
    counts.append(("(all)", [d["count"] for d in domains]))
    splits = [s for s in ("train", "val", "test") if any(s in d["splits"] for d in domains)]
    if len(splits) > 1:
        counts += [(f"({s})", [d["splits"].get(s, 0) for d in domains]) for s in splits]
    counts.append(("(repeats of another image)", [d["repeats"] for d in domains]))
    rows = [["class", *found["domains"]]]
    rows += [[name, *(f"{count:,}" for count in row)] for name, row in counts]
    ratios = (f"{d['imbalance']:.1f}×" if d["imbalance"] else "" for d in domains)
    print_table([*rows, ["(imbalance: largest class over smallest)", *ratios]])
    shards, size = (sum(domain[key] for domain in domains) for key in ("shards", "bytes"))
    print(f"{shards} shards, {size / 1e6:,.1f} MB, at most {found['stored_size']} px.")
    for shared in found["shared_images"]:
        print(
            f"Leak: {' and '.join(shared['between'])} share {shared['count']:,} identical image(s)."
        )
    if not found["shared_images"]:
        print("No identical image is shared between domains or between splits.")
    for note in found["notes"]:
        print(f"Warning: {note}")
