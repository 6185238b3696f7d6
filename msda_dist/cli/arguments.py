"""Arguments that several commands share."""

import argparse
import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msda_dist.data.building.pipeline import Reading

BENCHMARKS = "domainnet, minidomainnet, office-home, pacs, office-caltech10, office31, digit-five"
_COLUMNS = "path", "label", "domain", "split", "group"


def add_recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="RECIPE, key=value", help="as for `msda train`")


def add_as_in(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--as-in", choices=("cmss", "cmsda"), help="apply all the settings that this paper states"
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def positive_real(text: str) -> float:
    if not 0 < _real(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return float(text)


def fraction(text: str) -> float:
    if not 0 <= _real(text) <= 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 to 1, such as 0.8")
    return float(text)


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def add_image_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--levels", type=lambda text: text.split(","), metavar="BLACK,WHITE",
        help="for images of more than 8 bits, such as 0,4095 (default: the domain's or model's)",
    )  # fmt: skip
    parser.add_argument("--drop-alpha", action="store_true", help="ignore images' fourth band")
    parser.add_argument(
        "--name-encoding", metavar="NAME",
        help="of the names in a zip or tar, if they are not UTF-8; such as cp850 or cp932",
    )  # fmt: skip


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    for column in _COLUMNS:
        parser.add_argument(f"--{column}-column", metavar="NAME", help=f"a table's {column}s")
    parser.add_argument(
        "--keep-label", action="append", default=[], metavar="NAME",
        help="this is a class of its own, though it reads as NA, 01 or a|b; may be repeated",
    )  # fmt: skip
    add_image_options(parser)


def reading_options(arguments: argparse.Namespace) -> "Reading":
    from msda_dist.data.building.pipeline import Reading

    columns = {c: name for c in _COLUMNS if (name := getattr(arguments, f"{c}_column"))}
    return Reading(
        columns,
        arguments.keep_label,
        arguments.levels,
        arguments.drop_alpha,
        arguments.name_encoding,
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that are not ours, or were edited"
    )
