"""`msda predict`"""

import argparse
import sys
from contextlib import nullcontext
from typing import Any

from msda_dist.cli.arguments import add_image_options, add_overwrite, fraction, positive
from msda_dist.errors import InputError
from msda_dist.progress import now_and_then
from msda_dist.storage.files import typed_path


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="classify image files into a CSV",
        description="A row per image: path, class, confidence, runners-up, status, familiarity.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run or an export, in a folder or a bucket")
    add("words", nargs="+", metavar="IMAGES", help="files, folders, zips or tars")
    add("--out", required=True, metavar="FILE.csv")
    add("--top-k", type=positive, default=1, metavar="K", help="the K likeliest classes")
    add("--abstain-below", type=fraction, default=0, metavar="P", help="no class if less sure")
    add(
        "--unknown", nargs="?", type=float, const=0.95, metavar="SHARE",
        help="no class if unfamiliar, keeping this share of known images (default: 0.95)",
    )  # fmt: skip
    add("--features", metavar="FILE.npy", help="save the features, a row per CSV row")
    add("--raw", action="store_true", help="put no ' before names that a spreadsheet would change")
    add("--device", default="auto", choices=["auto", "cpu", "cuda"])
    add_image_options(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    paths = list(map(typed_path, arguments.words))
    if not any(path.exists() for path in paths):
        raise InputError(f"{paths[0]} does not exist. Give image files, or a folder of them.")
    from msda_dist.serving.model import Model
    from msda_dist.serving.predicting import Options, predict_files
    from msda_dist.storage.copies import output_file, shown

    model = Model(
        arguments.model, arguments.device, levels=arguments.levels, drop_alpha=arguments.drop_alpha
    )
    say = now_and_then()
    with (
        output_file(arguments.out) as out,
        output_file(arguments.features) if arguments.features else nullcontext() as features,
    ):
        options = Options(
            arguments.top_k,
            arguments.abstain_below,
            features,
            arguments.raw,
            arguments.unknown,
            arguments.name_encoding,
        )
        rows, read, warnings = predict_files(
            model, paths, out, options, lambda n: say(f"{n:,} images")
        )
    print(read)
    unknown = "" if arguments.unknown is None else f"{rows['unknown']:,} unknown, "
    print(
        f"{rows.total():,} rows in {shown(arguments.out)}: {rows['ok']:,} classified, "
        f"{unknown}{rows['abstained']:,} abstained, {rows['error']:,} unreadable.",
        flush=True,
    )
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
