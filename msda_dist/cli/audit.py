"""`msda audit`"""

import argparse
from functools import partial
from typing import Any

from msda_dist.cli.arguments import add_overwrite, add_reading_options, positive, reading_options
from msda_dist.progress import waiting
from msda_dist.storage.files import typed_path


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "audit",
        help="find wrong labels, copies and odd images",
        description="Write audit.csv, and audit.html, on which you can correct the labels. None of "
        "your files is changed.",
        epilog="Example: msda audit images --out audit",
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help="images, as `msda shards build` takes them, or shards")
    add("--out", required=True, metavar="DIR")
    add("--labels", metavar="FILE", help="corrections to apply first, as the page saves them")
    add("--backbone", metavar="NAME", help="whose features to use (default: DINOv2-small)")
    add("--size", type=positive, metavar="PX", help="of its input; less is faster (default: 224)")
    add("--device", default="auto", choices=["auto", "cpu", "cuda"])
    add_reading_options(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    with waiting("Starting", seconds=8):
        from msda_dist.adapt.auditing import audit_source
    from msda_dist.job.frozen_features import Extractor
    from msda_dist.reports.audit import PAGE, TABLE

    audit = audit_source(
        typed_path(arguments.source),
        out := typed_path(arguments.out),
        Extractor.usual(arguments.backbone, arguments.size),
        reading_options(arguments),
        typed_path(arguments.labels) if arguments.labels else None,
        arguments.device,
        partial(print, flush=True),
    )
    print(*audit.summary(), f"The table is {out / TABLE}, and the page is {out / PAGE}", sep="\n")
