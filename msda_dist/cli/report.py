"""`msda report`"""

import argparse
from pathlib import Path
from typing import Any

from msda_dist.cli.arguments import add_overwrite
from msda_dist.cli.tables import add_layout_options, layout_of
from msda_dist.errors import InputError


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="write a page of figures for a run or a study",
        description="Write DIR/report.html, and each figure in DIR/figures as PNG and PDF. For a "
        "study also table.md, table.tex and table.csv, and each table alone in DIR/tables. The run "
        "or study may be unfinished.",
    )
    parser.add_argument("folder", metavar="DIR", help="a run or a study, in a folder or a bucket")
    add_layout_options(parser)
    add_overwrite(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.runs.folder import is_read_by_reports
    from msda_dist.storage.copies import local_copy, sending_changes, shown

    with (
        local_copy(arguments.folder, is_read_by_reports) as path,
        sending_changes(path, arguments.folder),
    ):
        page = _write(path, arguments)
    print(f"The report is {shown(arguments.folder, page.name)}")


def _write(path: Path, arguments: argparse.Namespace) -> Path:
    from msda_dist.runs.reader import RunReader
    from msda_dist.studies.folder import StudyFolder
    from msda_dist.studies.results import StudyResults

    folder, recorded = StudyFolder(path), RunReader(path)
    if study := folder.read():
        from msda_dist.reports.study import write_study_report

        return write_study_report(StudyResults(folder, study), layout_of(arguments))[1]
    if not recorded.record:
        raise InputError(
            f"{path} is neither a run nor a study. Give a run.dir, or a tune's --out. "
            "For a folder of runs, use `msda results`."
        )
    if given := [o for o in ("baseline", "row", "column", "only") if getattr(arguments, o)]:
        raise InputError(f"{path} is a single run. --{given[0]} is for a study.")
    from msda_dist.reports.run import write_run_report

    return write_run_report(recorded)
