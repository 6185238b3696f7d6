"""`msda predict`"""

import argparse
from pathlib import Path
from typing import Any

from msda_dist.cli.arguments import fraction, positive
from msda_dist.errors import InputError
from msda_dist.progress import now_and_then


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="classify image files into a CSV",
        description="One row per image: path, class, confidence, any runners-up, and a status.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder or an export")
    add("words", nargs="+", metavar="IMAGES", help="files, folders, zips or tars")
    add("--out", type=Path, required=True, metavar="FILE.csv")
    add("--top-k", type=positive, default=1, metavar="K", help="the K likeliest classes")
    add("--abstain-below", type=fraction, default=0, metavar="P", help="no class if less sure")
    add("--features", type=Path, metavar="FILE.npy", help="save the features, a row per CSV row")
    add("--raw", action="store_true", help="put no ' before names that a spreadsheet would change")
    add("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    paths = list(map(Path, arguments.words))
    if not any(path.exists() for path in paths):
        raise InputError(f"{paths[0]} does not exist. Give image files, or a folder of them.")
    from msda_dist.serving.model import Model
    from msda_dist.serving.predicting import Options, predict_files

    model, say = Model(arguments.model, arguments.device), now_and_then()
    options = Options(arguments.top_k, arguments.abstain_below, arguments.features, arguments.raw)
    rows = predict_files(model, paths, arguments.out, options, lambda n: say(f"{n:,} images"))
    print(
        f"{rows.total():,} rows in {arguments.out}: {rows['ok']:,} classified, "
        f"{rows['abstained']:,} abstained, {rows['error']:,} unreadable."
    )
