"""The `msda` command. Subcommands import what they need when they run, so `--help` is quick."""

import argparse
import io
import sys
from collections.abc import Sequence

from msda_dist import __version__
from msda_dist.cli import (
    adapt,
    bench,
    doctor,
    evaluate,
    export,
    methods,
    predict,
    report,
    results,
    shards,
    train,
    tune,
    upload,
)
from msda_dist.cli.exiting import exit_status

_COMMANDS = (
    *(adapt, shards, train, evaluate, predict, export),
    *(tune, report, methods, results, upload, bench, doctor),
)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    parsed = parse(arguments)
    return exit_status(lambda: parsed.run(parsed))


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parsed, more = (parser := build_parser()).parse_known_args(arguments)
    # argparse takes only one run of positional words, and users put options between them.
    if more and (not hasattr(parsed, "words") or any(word.startswith("-") for word in more)):
        parser.error(f"unrecognized arguments: {' '.join(more)}")
    if more:
        parsed.words += more
    return parsed


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "msda", description="Train an image classifier for an unlabelled domain from labelled ones."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.register(commands)
    return parser
