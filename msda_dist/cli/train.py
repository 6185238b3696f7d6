"""`msda train`"""

import argparse
import sys
from pathlib import Path
from typing import Any

from msda_dist.cli.arguments import BENCHMARKS, add_as_in
from msda_dist.cli.dry_run import add_dry_run, print_plan, request_of
from msda_dist.errors import first_line
from msda_dist.runs.stopwatch import Stopwatch


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="train, or continue a run",
        usage="msda train [RECIPE] [--as-in PAPER] [--dry-run] [key=value ...]",
        description="Train in one process. For several, run `msda launch --nproc-per-node=N` "
        "with the same arguments. The same command again continues its run.",
        epilog="Example: msda train pacs-small data.root=data/pacs data.target=sketch",
    )
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RECIPE, key=value",
        help="a YAML file or a built-in recipe (demo, pacs-short, pacs-small, pacs-dinov2, "
        f"digits-small, {BENCHMARKS}), then overrides",
    )
    add_as_in(parser)
    parser.add_argument("--keys", action="store_true", help="list every config key, and stop")
    add_dry_run(parser, "the ranks that the run will have (default: 1)")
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
    words = [*as_in, *arguments.words]
    if request := request_of(arguments):
        from msda_dist.job.dry_run.request import plan_of_run

        print_plan(plan_of_run(words, request))
        return
    config = config_from_words(words)
    from msda_dist.job import training  # Only now, so that a wrong key is refused quickly.
    from msda_dist.runs.tracking import is_tracked

    on_end = _draw_report if is_tracked(config.tracking) else None
    training.run(config, stopwatch=stopwatch, on_end=on_end)


def _draw_report(folder: Path) -> None:
    """For MLflow to have it. The run is over, so nothing here may fail it."""
    from msda_dist.reports.run import write_run_report
    from msda_dist.runs.reader import RunReader

    try:
        write_run_report(RunReader(folder))
    except Exception as error:
        print(f"Warning: The report was not drawn ({first_line(error)}).", file=sys.stderr)
