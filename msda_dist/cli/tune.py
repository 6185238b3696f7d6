"""`msda tune`"""

import argparse
import shlex
from functools import partial
from typing import Any

from msda_dist.cli.arguments import add_as_in, add_overwrite
from msda_dist.cli.dry_run import add_dry_run, print_plan, request_of
from msda_dist.errors import Failure, InputError


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "tune",
        help="run a sweep or a study",
        usage="msda tune SPEC --out DIR [--as-in PAPER] [--dry-run] [key=value ...]",
        description="Run a study's trials on Ray Tune, choose among them without target labels, "
        "and write best.yaml and a report. The same command again runs only what is missing.",
        epilog="Example: msda tune tune/demo.yaml --out studies/demo seeds=0,1",
    )
    parser.add_argument("spec", metavar="SPEC", help="a study file, or a built-in study's name")
    parser.add_argument("words", nargs="*", metavar="key=value", help="study keys or config keys")
    parser.add_argument("--out", metavar="DIR", help="a folder, or one in a bucket")
    add_as_in(parser)
    add_overwrite(parser)
    add_dry_run(parser, "the GPUs that the trials will share (default: those of one trial)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.studies.folder import BEST
    from msda_dist.studies.outcome import faults_in_words, winner_in_words
    from msda_dist.studies.results import StudyResults
    from msda_dist.studies.tuning import plan_study, tune, working_folder

    words, as_in = arguments.words, arguments.as_in
    if request := request_of(arguments):
        from msda_dist.studies.estimate import plan_of_study

        out = working_folder(arguments.out)[0] if arguments.out else None
        print_plan(plan_of_study(arguments.spec, words, out, request, as_in))
        return
    if not arguments.out:
        raise InputError("Give --out a folder for the study.")
    say = partial(print, flush=True)
    folder, bucket = working_folder(arguments.out)
    planner, study = plan_study(arguments.spec, words, folder, as_in=as_in)

    def report() -> None:
        from msda_dist.reports.formats import as_markdown
        from msda_dist.reports.study import write_study_report

        table, page = write_study_report(StudyResults(folder, study))
        say(f"\n{as_markdown(table)}\nThe report is {page}")

    tune(planner, study, folder, say, bucket, on_end=report)
    results = StudyResults(folder, study)
    if bucket:
        bucket.push()
        print(f"The study is in {bucket.remote}")
    if not any(results.run(trial).result for _, _, trial in study.trials()):
        raise Failure("No trial finished. Mend what the lines above name, and run this again.")
    print(*faults_in_words(results), *winner_in_words(results), sep="\n")
    if results.ranking():
        print(f"To train the winner: {shlex.join(['msda', 'train', str(folder.path / BEST)])}")
    else:
        print(f"So there is no {BEST}.")
