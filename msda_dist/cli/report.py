"""`msda report`"""

import argparse
from pathlib import Path
from typing import Any

from msda_dist.cli.arguments import add_overwrite
from msda_dist.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="write a page of figures for a run or a study",
        description="Write DIR/report.html, and each figure in DIR/figures as PNG and PDF. For a "
        "study also table.md, table.tex and table.csv. The run or study may be unfinished.",
    )
    parser.add_argument("folder", metavar="DIR", help="a run or a study, in a folder or a bucket")
    parser.add_argument("--baseline", metavar="ROW", help="a study's row to measure gains over")
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.runs.folder import is_read_by_reports
    from msda_dist.storage.copies import local_copy, sending_changes, shown

    with (
        local_copy(arguments.folder, is_read_by_reports) as path,
        sending_changes(path, arguments.folder),
    ):
        page = _write(path, arguments.baseline)
    print(f"The report is {shown(arguments.folder, page.name)}")


def _write(path: Path, baseline: str | None) -> Path:
    from msda_dist.runs.reader import RunReader
    from msda_dist.studies.folder import StudyFolder
    from msda_dist.studies.results import StudyResults

    folder, recorded = StudyFolder(path), RunReader(path)
    if study := folder.read():
        from msda_dist.reports.study import write_study_report

        return write_study_report(StudyResults(folder, study), baseline)[1]
    if not recorded.record:
        raise InputError(f"{path} is neither a run nor a study. Give a run.dir, or a tune's --out.")
    if baseline:
        raise InputError(f"{path} is a single run. --baseline is for a study.")
    from msda_dist.reports.run import write_run_report

    return write_run_report(recorded)
