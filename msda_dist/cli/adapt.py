"""`msda adapt`"""

import argparse
from functools import partial
from typing import Any

from msda_dist.cli.arguments import (
    add_overwrite,
    add_reading_options,
    positive,
    positive_real,
    reading_options,
)
from msda_dist.errors import InputError
from msda_dist.progress import track, waiting

_NOT_MET = 5


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "adapt",
        help="from folders of images to a model, and a verdict on it",
        usage="msda adapt FOLDER --target NAME --out DIR [options] [key=value ...]",
        description="Train a model for the unlabelled images in FOLDER/NAME from those in "
        "FOLDER/<domain>/<class>, and say whether to trust it. The same command again continues, "
        "and learns from the labels that you have put in DIR/sample.csv.",
        epilog="Example: msda adapt images --target new_site --out new_site_model",
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="images, as `msda shards build` takes them, or shards")
    add("words", nargs="*", metavar="key=value", help="config keys, in place of what it chooses")
    add("--target", required=True, metavar="NAME", help="the domain to adapt to, or several as a,b")
    add("--from", dest="start", metavar="MODEL", help="adapt this export, without its sources")
    add("--out", required=True, metavar="DIR")
    add("--minutes", type=positive_real, metavar="N", help="(default: 15 for each 2,500 images)")
    add("--gentle", action="store_true", help="keep fine detail, such as small defects")
    add("--labels", metavar="FILE", help="a table of `path` and `label` for any target images")
    add("--more", type=positive, default=0, metavar="N", help="add N images worth labelling")
    add(
        "--require",
        action="append",
        default=[],
        metavar="METRIC=VALUE",
        help="exit with 5 unless the labels show that accuracy, balanced_accuracy, recall:CLASS or "
        "precision:CLASS reaches VALUE, such as 0.9; it may be repeated",
    )
    add(
        "--new-class", action="append", default=[], metavar="NAME",
        help="add this class, which your labels name and no source has; may be repeated",
    )  # fmt: skip
    add("--max-ms", type=positive_real, metavar="N", help="distil if an image takes a core longer")
    add("--max-mb", type=positive_real, metavar="N", help="distil if the model's file is larger")
    add_reading_options(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    for word in arguments.words:
        if "=" not in word:
            raise InputError(f"Expected one FOLDER, and got {word} too. Write keys as key=value.")
    with waiting("Starting", seconds=8):
        from msda_dist.adapt.pipeline import adapt
    from msda_dist.adapt.preparing import Request
    from msda_dist.config.recipe_files import read_word
    from msda_dist.storage.files import typed_path

    request = Request(
        typed_path(arguments.folder),
        arguments.target,
        typed_path(arguments.out),
        dict(map(read_word, arguments.words)),
        arguments.gentle,
        arguments.minutes,
        reading_options(arguments),
        typed_path(arguments.labels) if arguments.labels else None,
        arguments.more,
        arguments.start,
        tuple(arguments.require),
        tuple(arguments.new_class),
        arguments.max_ms,
        arguments.max_mb,
    )
    return 0 if adapt(request, track, partial(print, flush=True)) else _NOT_MET
