"""Arguments that several commands share."""

import argparse
import math

BENCHMARKS = "domainnet, minidomainnet, office-home, pacs, office-caltech10, office31, digit-five"


def add_recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="RECIPE, key=value", help="as for `msda train`")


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
