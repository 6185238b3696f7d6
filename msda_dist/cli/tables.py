"""Printing rows of text as a table, and the options that lay out a table of results."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msda_dist.reports.results_table import Layout


def add_layout_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", metavar="ROW", help="the row to measure gains over")
    parser.add_argument(
        "--row", action="append", default=[], metavar="ROW=NAME",
        help="name a row, given by its label or the folder name of one of its runs; may be "
        "repeated, and named rows come in this order",
    )  # fmt: skip
    parser.add_argument(
        "--column", action="append", default=[], metavar="TARGET=NAME",
        help="the same for a target's column, or for `mean`",
    )  # fmt: skip
    parser.add_argument("--only", action="store_true", help="show only the rows that are named")


def layout_of(arguments: argparse.Namespace) -> "Layout":
    from msda_dist.reports.results_table import Layout

    return Layout(arguments.baseline, arguments.row, arguments.column, arguments.only)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table, to be read or pasted. The first row is the header."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    header, *body = ([Text(cell.replace("|", r"\|")) for cell in row] for row in rows)
    columns = [Column(name, justify="right" if n else "left") for n, name in enumerate(header)]
    table = Table(*columns, box=box.MARKDOWN)
    for row in body:
        table.add_row(*row)
    console = Console(width=10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line for line in captured.get().splitlines() if line.strip()))
