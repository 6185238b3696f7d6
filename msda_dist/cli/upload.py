"""`msda upload`"""

import argparse
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "upload",
        help="copy run folders to MLflow",
        description="Send MLflow whatever it lacks of each run. Doing it twice changes nothing.",
    )
    parser.add_argument(
        "folders", nargs="+", metavar="RUN", help="a run or a study, in a folder or a bucket"
    )
    parser.add_argument("--uri", help="default: MLFLOW_TRACKING_URI, else ./runs/mlflow.db")
    parser.add_argument("--experiment", help="default: the run's or the study's")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.errors import Failure, InputError
    from msda_dist.runs.folder import RunFolder, is_read_by_reports
    from msda_dist.runs.mlflow_mirror import Mirror
    from msda_dist.runs.settings import TrackingSettings
    from msda_dist.runs.tracking import NOT_INSTALLED, Syncing, how_to_open, tracking_uri
    from msda_dist.storage.copies import local_copy
    from msda_dist.storage.urls import public
    from msda_dist.studies.folder import StudyFolder
    from msda_dist.studies.mlflow_mirror import StudyMirror

    if find_spec("mlflow") is None:
        raise InputError(NOT_INSTALLED)
    uri = tracking_uri(TrackingSettings(uri=arguments.uri))
    with ExitStack() as exits:
        paths = [
            exits.enter_context(local_copy(place, is_read_by_reports))
            for place in arguments.folders
        ]
        mirrors: list[Syncing] = [
            StudyMirror(path, uri, arguments.experiment)
            if StudyFolder(path).read()
            else Mirror(RunFolder(path), uri, arguments.experiment)
            for path in paths
        ]
        for mirror in mirrors:
            try:
                mirror.sync(ended=True)
            except Failure as failure:
                raise Failure(
                    f"Could not upload to {public(uri)} ({failure}). Check the address and "
                    "--experiment, and try again."
                ) from None
    print(how_to_open(uri, mirrors[-1].run.info.experiment_id))
