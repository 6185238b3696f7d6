"""`msda doctor`"""

import argparse
from typing import Any

from msda_dist.cli.arguments import add_recipe


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check this machine, the data and the tracking server",
        usage="msda doctor [RECIPE] [key=value ...]",
        description="Check what a run with these arguments needs. Under `torchrun -m msda_dist "
        "doctor` it also times an all-reduce. The exit status is 1 if there is a problem.",
    )
    add_recipe(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from msda_dist.config.resolving import config_from_words
    from msda_dist.job.doctor import examine

    findings, is_first_rank = examine(config_from_words(arguments.words))
    if is_first_rank:
        for finding in findings:
            print(f"{'PROBLEM' if finding.fix else 'ok':<8} {finding.topic:<14} {finding.text}")
            if finding.fix:
                print(f"{'':<8} {'fix:':<14} {finding.fix}")
    return int(is_first_rank and any(finding.fix for finding in findings))
