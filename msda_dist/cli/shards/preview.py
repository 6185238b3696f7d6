"""`msda shards preview`"""

import argparse
from typing import Any

from msda_dist.cli.arguments import add_overwrite, add_recipe, positive
from msda_dist.errors import InputError

_MAX_SAMPLES = 64


def register(actions: Any) -> None:
    parser = actions.add_parser(
        "preview",
        help="draw samples with their weak, strong and mixed views",
        usage="msda shards preview DIR [RECIPE] [key=value ...] [options]",
    )
    parser.add_argument("root", metavar="DIR", help="a folder or URL of shards")
    add_recipe(parser)
    add = parser.add_argument
    add("--out", default="preview.png", metavar="FILE", help="(default: %(default)s)")
    add("--samples", type=positive, default=8, metavar="N", help="of each domain (default: 8)")
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if not arguments.out.lower().endswith((".png", ".jpg")) or arguments.samples > _MAX_SAMPLES:
        raise InputError(f"Give --out a .png or .jpg, and --samples at most {_MAX_SAMPLES}.")
    from msda_dist.config.resolving import config_from_words
    from msda_dist.job.preparation import open_data
    from msda_dist.reports.preview import preview
    from msda_dist.storage import ownership
    from msda_dist.storage.copies import output_file, shown

    config = config_from_words([*arguments.words, f"data.root={arguments.root}"])
    sheet = preview(open_data(config), config, arguments.samples)
    with output_file(arguments.out) as out:
        out.parent.mkdir(parents=True, exist_ok=True)
        with ownership.writing(out) as scratch:
            sheet.save(scratch, "PNG" if out.suffix.lower() == ".png" else "JPEG")
    print(f"The sheet is in {shown(arguments.out)}")
