"""`msda shards build`, `info` and `verify`"""

import argparse
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msda_dist.cli.arguments import positive
from msda_dist.cli.tables import print_table
from msda_dist.errors import Failure, InputError


def register(commands: Any) -> None:
    parser = commands.add_parser("shards", help="build, describe or check a set of shards")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    building = actions.add_parser(
        "build",
        help="turn images into shards",
        description="SOURCE holds <domain>/<class>/<image>, or <domain>/<image> for a domain "
        "without labels. It is a folder, a zip, or a folder of zips.",
    )
    building.add_argument("source", type=Path, metavar="SOURCE")
    building.add_argument("--out", required=True, metavar="DIR", help="a new folder, or a bucket")
    building.add_argument(
        "--size", type=positive, default=256, metavar="PX",
        help="shrink images to this shorter side (default: %(default)s)",
    )  # fmt: skip
    building.add_argument(
        "--shard-samples", type=positive, default=1000, metavar="N",
        help="images per shard (default: %(default)s)",
    )  # fmt: skip
    building.add_argument(
        "--unlabelled", action="append", default=[], metavar="DOMAIN",
        help="a domain whose subfolders are not classes; may be repeated",
    )  # fmt: skip
    building.add_argument("--workers", type=positive, metavar="N", help="default: one per core")
    building.set_defaults(run=build)

    describing = actions.add_parser("info", help="count images by domain and class")
    describing.add_argument("root", metavar="DIR", help="a folder or URL of shards")
    describing.add_argument("--json", action="store_true", help="print JSON")
    describing.set_defaults(run=info)

    verifying = actions.add_parser("verify", help="check every shard against the manifest")
    verifying.add_argument("root", metavar="DIR", help="a folder or URL of shards")
    verifying.set_defaults(run=verify)


def build(arguments: argparse.Namespace) -> None:
    from msda_dist.data.publishing import build_at
    from msda_dist.storage.urls import public

    built = build_at(
        arguments.source,
        arguments.out,
        size=arguments.size,
        shard_samples=arguments.shard_samples,
        unlabelled=arguments.unlabelled,
        workers=arguments.workers or min(32, os.cpu_count() or 1),
        track=_track,
    )
    for line in built.skipped:
        print(f"Skipped {line}", file=sys.stderr)
    manifest = built.manifest
    for name, domain in manifest.domains.items():
        print(f"{name}: {domain.count:,} images, {domain.labelled:,} with labels")
    print(
        f"{len(manifest.classes)} classes, {len(manifest.shards)} shards in {public(arguments.out)}"
    )


def info(arguments: argparse.Namespace) -> None:
    from msda_dist.data.store import open_store

    manifest = open_store(arguments.root).manifest
    domains: dict[str, dict[str, Any]] = {}
    for name, domain in manifest.domains.items():
        counts = map(
            sum, zip(*(split.class_counts for split in domain.splits.values()), strict=True)
        )
        domains[name] = {
            "count": domain.count,
            "labelled": domain.labelled,
            "shards": len(domain.shards),
            "bytes": sum(shard.size for shard in domain.shards),
            "splits": {name: split.count for name, split in domain.splits.items()},
            "classes": dict(zip(manifest.classes, counts, strict=True)),
        }
    if arguments.json:
        summary = {"classes": manifest.classes, "stored_size": manifest.stored_size}
        print(json.dumps(summary | {"domains": domains}, indent=2))
        return
    rows = [["class", *domains]]
    rows += [[c, *(f"{d['classes'][c]:,}" for d in domains.values())] for c in manifest.classes]
    rows.append(["(no label)", *(f"{d['count'] - d['labelled']:,}" for d in domains.values())])
    rows.append(["(all)", *(f"{d['count']:,}" for d in domains.values())])
    print_table(rows)
    size = sum(shard.size for shard in manifest.shards) / 1e6
    print(f"{len(manifest.shards)} shards, {size:,.1f} MB, at most {manifest.stored_size} px.")


def verify(arguments: argparse.Namespace) -> None:
    from msda_dist.data.store import open_store

    store = open_store(arguments.root)
    shards, problems = store.manifest.shards, []
    for shard in _track(shards, len(shards), "Checking"):
        for file in (shard, shard.index):
            try:
                store.check(file)
            except Failure as failure:
                problems.append(str(failure))
    if problems:
        raise InputError("\n      ".join(problems))
    print(f"All {len(shards)} shards, with {sum(s.count for s in shards):,} images, are intact.")


def _track(items: Iterable[Any], total: int, title: str) -> Iterable[Any]:
    from rich.progress import track

    return track(items, title, total, transient=True, disable=not sys.stdout.isatty())
