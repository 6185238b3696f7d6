"""`msda launch`"""

import argparse
from typing import Any


def register(commands: Any) -> None:
    # Every argument is a word here, even --help, because torch's own parser reads them.
    parser = commands.add_parser(
        "launch",
        help="train on several ranks, with an exit status that a scheduler can read",
        add_help=False,
        prefix_chars="\0",
    )
    parser.add_argument("words", nargs="*")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from msda_dist.job.launching import launch

    return launch(arguments.words)
