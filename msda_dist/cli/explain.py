"""`msda explain`"""

import argparse
import sys
from typing import Any

from msda_dist.cli.arguments import add_overwrite
from msda_dist.cli.model_options import add_model_options, existing_images, model_of
from msda_dist.progress import waiting
from msda_dist.storage.files import typed_path


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "explain",
        help="show why a model gives some images their classes",
        description="Write explain.html, with each image's heat map and nearest labelled images.",
        epilog="Example: msda explain site/model doubtful_images --out why",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run or an export, in a folder or a bucket")
    add("words", nargs="+", metavar="IMAGES", help="files, folders, zips or tars")
    add("--out", required=True, metavar="DIR")
    add("--labelled", metavar="SHARDS", help="(default: the model's own, if they are here)")
    add_model_options(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    paths, out = existing_images(arguments.words), typed_path(arguments.out)
    with waiting("Starting", seconds=8):
        from msda_dist.reports.explanations import PAGE, write_explanations
    from msda_dist.serving.reading import image_files

    model = model_of(arguments)
    with image_files(paths, arguments.name_encoding) as inputs:
        count = write_explanations(model, inputs, arguments.labelled, out)
    print(f"{out / PAGE} explains {count:,} image(s).", flush=True)
    for warning in inputs.warnings():
        print(f"Warning: {warning}", file=sys.stderr)
