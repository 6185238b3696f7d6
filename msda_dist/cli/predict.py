"""`msda predict`"""

import argparse
import sys
from contextlib import nullcontext
from typing import Any

from msda_dist.cli.arguments import add_overwrite, fraction, positive
from msda_dist.cli.model_options import add_model_options, model_of
from msda_dist.cli.tables import print_table
from msda_dist.errors import InputError
from msda_dist.storage.files import typed_path

_ON_SOURCES = (
    "That accuracy is the sources'. On the target it can be far lower. To measure it there, label "
    "the sample of `msda adapt`."
)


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
    add("--max-error", type=fraction, metavar="SHARE", help="abstain until the error is this low")
    add("--max-review", type=fraction, metavar="SHARE", help="abstain on about this share at most")
    add("--review", metavar="FILE.html", help="a page on which to label the rows without a class")
    add("--probabilities", action="store_true", help="add a column p:CLASS for each class")
    add(
        "--unknown", nargs="?", type=float, const=0.95, metavar="SHARE",
        help="no class if unfamiliar, keeping this share of known images (default: 0.95)",
    )  # fmt: skip
    add("--features", metavar="FILE.npy", help="save the features, a row per CSV row")
    add("--raw", action="store_true", help="put no ' before names that a spreadsheet would change")
    add_model_options(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    paths = list(map(typed_path, arguments.words))
    if not any(path.exists() for path in paths):
        raise InputError(f"{paths[0]} does not exist. Give image files, or a folder of them.")
    from msda_dist.serving.loading import LACKS_STATISTICS
    from msda_dist.serving.predicting import predict_files, prepare_output
    from msda_dist.serving.predictor import Predictor, Status
    from msda_dist.serving.reading import image_files
    from msda_dist.storage import ownership
    from msda_dist.storage.copies import output_file, shown

    model = model_of(arguments)
    limits = arguments.max_error, arguments.max_review, arguments.probabilities
    predictor = Predictor(
        model, arguments.unknown, arguments.abstain_below, arguments.top_k, *limits
    )
    if arguments.review and not predictor.may_withhold:
        raise InputError("--review needs --max-error, --max-review, --abstain-below or --unknown.")
    with (
        output_file(arguments.out) as out,
        output_file(arguments.features) if arguments.features else nullcontext() as features,
        output_file(arguments.review) if arguments.review else nullcontext() as page,
    ):
        prepare_output(out, ".csv")
        if page:
            prepare_output(page, ".html")
            ownership.check_replaceable(page)
        with image_files(paths, arguments.name_encoding) as inputs:
            counts, unanswered = predict_files(predictor, inputs, out, features, arguments.raw)
            if page and unanswered:
                from msda_dist.adapt.review_page import write_review_page

                count = write_review_page(page, model, inputs.files, unanswered)
                print(f"{shown(arguments.review)} has {count:,} image(s) to label.")
            elif page:
                ownership.remove(page)
                print("Every image got a class, so there is no page.")
    if model.coverage and (percent := predictor.reviewed_percent) is not None:
        print(f"Measured on {model.coverage.evidence}:")
        print_table(model.coverage.table(percent))
        print(f"It abstains below a confidence of {predictor.threshold:.4f}.")
        if model.coverage.measured_on == "sources":
            print(f"Warning: {_ON_SOURCES}", file=sys.stderr)
    print(inputs.account.summary())
    unknown = "" if arguments.unknown is None else f"{counts[Status.UNKNOWN]:,} unknown, "
    print(
        f"{counts.total():,} rows in {shown(arguments.out)}: {counts[Status.OK]:,} classified, "
        f"{unknown}{counts[Status.ABSTAINED]:,} abstained, {counts[Status.ERROR]:,} unreadable.",
        flush=True,
    )
    for warning in inputs.warnings():
        print(f"Warning: {warning}", file=sys.stderr)
    if not model.statistics:
        print(f"Warning: {LACKS_STATISTICS}", file=sys.stderr)
