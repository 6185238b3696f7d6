"""`--step`, with which `eval`, `predict` and `export` take a checkpoint."""

import argparse
import sys


def add_step(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--step", type=_step, metavar="N",
        help="the checkpoint at this step, or `best` (default: the final model, else the newest)",
    )  # fmt: skip


def tell(text: str) -> None:
    """Say which checkpoint is taken. Standard output may be JSON."""
    print(text, file=sys.stderr, flush=True)


def _step(text: str) -> int | str:
    if not (text == "best" or text.isdecimal()):
        raise argparse.ArgumentTypeError(f"'{text}' is neither a whole number nor `best`")
    return text if text == "best" else int(text)
