"""`msda results`"""

import argparse
from contextlib import ExitStack
from typing import Any

from msda_dist.cli.arguments import add_overwrite
from msda_dist.cli.tables import add_layout_options, layout_of, print_table
from msda_dist.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "results",
        help="show finished runs side by side",
        description="Target accuracy by method and target, with the standard deviation over seeds "
        "and paired tests between the rows.",
    )
    folders = "runs, or folders or buckets of runs (default: runs)"
    parser.add_argument("folders", nargs="*", metavar="DIR", help=folders)
    add_layout_options(parser)
    parser.add_argument(
        "--out", metavar="DIR", help="also write Markdown, LaTeX and CSV files here"
    )
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.reports.formats import summary, with_bold, write_tables
    from msda_dist.reports.table import rows_of_runs, runs_table
    from msda_dist.reports.text_tables import text_tables
    from msda_dist.runs.folder import FAILURE, METRICS, MODEL, RECORD, RESULT
    from msda_dist.runs.method_source import SOURCE
    from msda_dist.storage import urls
    from msda_dist.storage.copies import local_copy
    from msda_dist.storage.files import typed_path

    def is_needed(name: str) -> bool:
        return name.rpartition("/")[2] in (RECORD, RESULT, FAILURE, METRICS, MODEL, SOURCE)

    if arguments.out and urls.is_url(arguments.out):
        raise InputError("--out must be a local folder.")
    with ExitStack() as exits:
        places = [
            exits.enter_context(local_copy(p, is_needed)) for p in arguments.folders or ["runs"]
        ]
        table = runs_table(rows_of_runs(places), layout_of(arguments))
    results, *others = summary(text_tables(table))
    print_table(with_bold(results, results.rows))
    print(f"\n{results.caption}")
    for each in others:
        print(f"\n{each.caption}")
        print_table(with_bold(each, each.rows))
    if arguments.out:
        typed_path(arguments.out).mkdir(parents=True, exist_ok=True)
        write_tables(typed_path(arguments.out), table)
        print(f"\nThe tables are in {arguments.out}")
