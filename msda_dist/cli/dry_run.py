"""`--dry-run` and its flags, for `msda train` and `msda tune`."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msda_dist.cli.arguments import positive
from msda_dist.cli.tables import print_table
from msda_dist.errors import InputError

if TYPE_CHECKING:
    from msda_dist.job.dry_run.plan import Table
    from msda_dist.job.dry_run.request import Request

_FLAGS = "gpu", "gpus", "timed", "images", "classes"


def add_dry_run(parser: argparse.ArgumentParser, gpus_help: str) -> None:
    add = parser.add_argument_group("planning, which needs no shards or GPUs").add_argument
    add("--dry-run", action="store_true", help="print the steps, hours, memory and disk, and stop")
    add("--gpu", metavar="NAME", help="to plan for, such as H100 or RTX4090 (default: A100)")
    add("--gpus", type=positive, metavar="N", help=gpus_help)
    add("--timed", action="store_true", help="take the times from a few steps on this machine")
    add("--images", type=_counts, metavar="A=N,B=N", help="your domains' sizes, in place of shards")
    add("--classes", type=positive, metavar="N", help="the number of classes, with --images")


def _counts(text: str) -> dict[str, int]:
    pairs = [item.rpartition("=") for item in text.split(",")]
    counts = {name.strip(): count.strip() for name, _, count in pairs}
    if "" in counts or len(counts) < max(2, len(pairs)):
        raise argparse.ArgumentTypeError("name two domains or more, each once: a=4000,b=900")
    return {name: positive(count) for name, count in counts.items()}


def request_of(arguments: argparse.Namespace) -> "Request | None":
    """None unless this is a dry run."""
    given = {flag: value for flag in _FLAGS if (value := getattr(arguments, flag))}
    if not arguments.dry_run:
        if given:
            raise InputError(f"--{min(given)} is for planning. Add --dry-run, or leave it out.")
        return None
    from msda_dist.job.dry_run.request import Request

    return Request(**given)


def print_plan(parts: "Iterable[str | Table]") -> None:
    for number, part in enumerate(parts):
        if number:
            print()
        if isinstance(part, str):
            print(part, flush=True)
        else:
            print_table(part)
