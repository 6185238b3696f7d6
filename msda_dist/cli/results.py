"""`msda results`"""

import argparse
from contextlib import ExitStack
from typing import Any

from msda_dist.cli.tables import print_table


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "results",
        help="show finished runs side by side",
        description="Target accuracy by method and target, with the standard deviation over seeds.",
    )
    folders = "runs, or folders or buckets of runs (default: runs)"
    parser.add_argument("folders", nargs="*", metavar="DIR", help=folders)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.reports.table import results_tables, rows_of_runs
    from msda_dist.runs.folder import RECORD, RESULT
    from msda_dist.storage.copies import local_copy

    with ExitStack() as exits:
        copies = (
            local_copy(place, lambda name: name.rpartition("/")[2] in (RECORD, RESULT))
            for place in arguments.folders or ["runs"]
        )
        rows = rows_of_runs(list(map(exits.enter_context, copies)))
    accuracies, *others = results_tables(rows)
    print_table(accuracies.rows)
    if accuracies.caption:
        print(f"\n{accuracies.caption}")
    for table in others:
        print(f"\n{table.caption}")
        print_table(table.rows)
