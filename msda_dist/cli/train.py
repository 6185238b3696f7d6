"""`msda train`"""

import argparse
from typing import Any

from msda_dist.cli.arguments import BENCHMARKS, add_as_in
from msda_dist.runs.stopwatch import Stopwatch


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="train, or continue a run",
        usage="msda train [RECIPE] [--as-in PAPER] [key=value ...]",
        description="Train in one process. For several, run `msda launch --nproc-per-node=N` "
        "with the same arguments. The same command again continues its run.",
        epilog="Example: msda train pacs-small data.root=data/pacs data.target=sketch",
    )
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RECIPE, key=value",
        help="a YAML file or a built-in recipe (demo, pacs-small, pacs-dinov2, digits-small, "
        f"{BENCHMARKS}), then overrides",
    )
    add_as_in(parser)
    parser.add_argument("--keys", action="store_true", help="list every config key, and stop")
    # The deepspeed launcher adds this flag. We read the LOCAL_RANK that it also sets.
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.keys:
        from msda_dist.config.keys import reference

        print(reference())
        return
    stopwatch = Stopwatch()
    from msda_dist.config.resolving import config_from_words

    as_in = [f"run.as_in={arguments.as_in}"] if arguments.as_in else []
    config = config_from_words([*as_in, *arguments.words])
    from msda_dist.job import training  # Only now, so that a wrong key is refused quickly.

    training.run(config, stopwatch=stopwatch)
