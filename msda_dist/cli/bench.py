"""`msda bench`"""

import argparse
import json
import sys
import time
from typing import Any

from msda_dist.cli.arguments import add_recipe, positive, positive_real
from msda_dist.cli.tables import print_table


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="measure a recipe's speed, and name its bottleneck",
        usage="msda bench [RECIPE] [key=value ...] [options]",
        description="Time a plain research loop, a careful engineer's loop and each part of ours, "
        "in turns. For several ranks, run `torchrun --nproc_per_node=N -m msda_dist bench` with "
        "the same arguments.",
    )
    add_recipe(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--rounds", type=positive, default=5, metavar="N", help="turns for each (default: 5)"
    )
    parser.add_argument(
        "--seconds", type=positive_real, default=2, metavar="S", help="of a turn (default: 2)"
    )
    parser.add_argument(
        "--skip", action="append", default=[], choices=["techniques", "compilation", "scaling"],
        help="leave out what each technique adds; or only compilation, which takes minutes; or, on "
        "several ranks, the steps of independent jobs and of model.norm=sync",
    )  # fmt: skip
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    from msda_dist.bench import text
    from msda_dist.bench.measuring import Effort, benchmark
    from msda_dist.config.resolving import config_from_words

    effort = Effort(
        arguments.rounds,
        arguments.seconds,
        techniques="techniques" not in arguments.skip,
        compiling="compilation" not in arguments.skip,
        scaling="scaling" not in arguments.skip,
    )
    figures = benchmark(config_from_words(arguments.words), effort, started, _say)
    if figures and arguments.json:
        print(json.dumps(figures, indent=2))
    elif figures:
        print(text.heading(figures))
        print_table(text.table(figures))
        print(text.ending(figures))


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
