"""`msda results`"""

import argparse
from pathlib import Path
from typing import Any

from msda_dist.cli.tables import print_table


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "results",
        help="show finished runs side by side",
        description="Target accuracy by method and target, with the standard deviation over seeds.",
    )
    folders = "runs, or folders of runs (default: runs)"
    parser.add_argument("folders", nargs="*", type=Path, metavar="DIR", help=folders)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.reports.table import (
        accuracy_table,
        differences_among,
        rows_of_runs,
        tabulate_differences,
    )

    rows = rows_of_runs(arguments.folders or [Path("runs")])
    print_table(accuracy_table(rows))
    if differences := differences_among(rows):
        print("\nBeside their methods, the rows differ in:")
        print_table(tabulate_differences(differences))
