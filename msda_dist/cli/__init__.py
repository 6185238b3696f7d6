"""The `msda` command. Subcommands import what they need when they run, so `--help` is quick."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from msda_dist import __version__
from msda_dist.cli import (
    adapt,
    audit,
    bench,
    doctor,
    drift,
    evaluate,
    explain,
    export,
    launch,
    methods,
    predict,
    report,
    results,
    shards,
    train,
    tune,
    upload,
)
from msda_dist.errors import Failure, as_failure
from msda_dist.job import failure_reports
from msda_dist.storage.ownership import overwriting

_COMMANDS = (
    *(adapt, audit, shards, train, launch, evaluate, predict, explain, drift, export),
    *(tune, report, methods, results, upload, bench, doctor),
)
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    parsed = parse(arguments)
    try:
        with overwriting(getattr(parsed, "overwrite", False)):
            return parsed.run(parsed) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # The reader of our output, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Failure, OSError) as error:
        failure = as_failure(error)
        failure_reports.report(failure)
        return failure.exit_status


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    parsed, more = parser.parse_known_args(arguments)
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
