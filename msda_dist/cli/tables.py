"""Printing rows of text as a table."""

from collections.abc import Sequence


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
