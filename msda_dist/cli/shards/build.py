"""`msda shards build`"""

import argparse
import sys
from typing import Any

from msda_dist.cli.arguments import BENCHMARKS, add_reading_options, positive, reading_options
from msda_dist.cli.tables import print_table
from msda_dist.progress import track


def register(actions: Any) -> None:
    parser = actions.add_parser(
        "build",
        help="turn images into shards, or add domains to existing ones",
        description="A SOURCE is a folder, zip or tar of <domain>/<class>/<image>, with "
        "<domain>/<image> for a domain without labels; a list of `path label` lines; a table "
        "(CSV, workbook, JSON Lines or Parquet) of paths and labels; or WebDataset tars. The same "
        "command again continues a build that was stopped.",
    )
    add = parser.add_argument
    add("words", nargs="+", metavar="SOURCE")
    add("--out", required=True, metavar="DIR", help="a new folder or bucket, or shards to add to")
    add("--size", type=positive, metavar="PX", help="the most for the shorter side (default: 256)")
    add("--benchmark", metavar="NAME", help=f"read SOURCE as a copy of: {BENCHMARKS}")
    add("--domain", metavar="NAME", help="all of SOURCE is one domain, of this name")
    add("--images", metavar="DIR", help="where the paths in lists and tables start")
    add(
        "--unlabelled", action="append", default=[], metavar="DOMAIN",
        help="store this domain without labels; may be repeated",
    )  # fmt: skip
    add(
        "--rename", action="append", default=[], metavar="OLD=NEW",
        help="rename or merge a class: OLD=NEW, DOMAIN/OLD=NEW, or a YAML file; may be repeated",
    )  # fmt: skip
    add("--labels", metavar="FILE", help="corrections of some labels, as `msda audit` saves them")
    add_reading_options(parser)
    add("--shard-samples", type=positive, default=1000, metavar="N", help="(default: %(default)s)")
    add("--workers", type=positive, metavar="N", help="(default: one per core)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.data.building.classes import read_renames
    from msda_dist.data.building.corrections import read_corrections
    from msda_dist.data.building.pipeline import build_shards
    from msda_dist.data.building.stats import class_table
    from msda_dist.engine.hardware import cores
    from msda_dist.storage.files import typed_path
    from msda_dist.storage.urls import public

    built = build_shards(
        arguments.words,
        arguments.out,
        size=arguments.size,
        benchmark=arguments.benchmark,
        domain=arguments.domain,
        images=arguments.images,
        unlabelled=arguments.unlabelled,
        rename=read_renames(arguments.rename),
        reading=reading_options(arguments),
        corrections=list(read_corrections(typed_path(arguments.labels)))
        if arguments.labels
        else (),
        shard_samples=arguments.shard_samples,
        workers=arguments.workers or min(32, cores()),
        track=track,
    )
    for line in built.skipped:
        print(f"Skipped {line}", file=sys.stderr)
    print(built.read, flush=True)
    for note in built.notes:
        print(f"Warning: {note}", file=sys.stderr, flush=True)
    manifest = built.manifest
    for name, domain in manifest.domains.items():
        remarks = [
            f"{domain.count:,} images",
            f"{min(domain.labelled, domain.count):,} with labels",
        ]
        if domain.benchmark and not domain.deviations:
            remarks.append("the official count")
        if name not in built.added:
            remarks.append("already there")
        print(f"{name}: {', '.join(remarks)}")
    shards = f"{len(manifest.shards)} shards in {public(arguments.out)}"
    print(f"{len(manifest.classes)} classes, {shards}")
    print_table(class_table(manifest))
