"""The `msda` command. Subcommands import what they need when they run, so `--help` is quick."""

import argparse
from collections.abc import Sequence

from msda_dist import __version__
from msda_dist.cli import doctor, methods, results, shards, train, upload
from msda_dist.cli.exiting import exit_status


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "msda", description="Train an image classifier for an unlabelled domain from labelled ones."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (train, shards, methods, results, upload, doctor):
        command.register(commands)
    parsed = parser.parse_args(arguments)
    return exit_status(lambda: parsed.run(parsed))
