"""The `msda` command. Subcommands import what they need when they run, so `--help` is quick."""

import argparse
import io
import sys
from collections.abc import Sequence

from msda_dist import __version__
from msda_dist.cli import (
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


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        "msda", description="Train an image classifier for an unlabelled domain from labelled ones."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (
        shards,
        train,
        evaluate,
        predict,
        export,
        tune,
        report,
        methods,
        results,
        upload,
        bench,
        doctor,
    ):
        command.register(commands)
    parsed, more = parser.parse_known_args(arguments)
    # argparse takes only one run of positional words, and users put options between them.
    if more and (not hasattr(parsed, "words") or any(word.startswith("-") for word in more)):
        parser.error(f"unrecognized arguments: {' '.join(more)}")
    if more:
        parsed.words += more
    return exit_status(lambda: parsed.run(parsed))
