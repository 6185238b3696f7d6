"""The steps of `msda adapt`. Each keeps its result and what that was made from."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from msda_dist.adapt import folder as names
from msda_dist.adapt.candidates import Candidate
from msda_dist.adapt.concluding import check_outputs, conclude
from msda_dist.adapt.folder import ADAPTED, RUNS, SOURCE_ONLY
from msda_dist.adapt.labels import take_labels
from msda_dist.adapt.outputs import Outputs
from msda_dist.adapt.preparing import Request, Setup, set_up
from msda_dist.adapt.ranks import is_first_rank, on_first_rank
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.target import Target
from msda_dist.engine.world import rank_count
from msda_dist.errors import InputError
from msda_dist.job import training
from msda_dist.progress import ProgressBar
from msda_dist.runs.folder import RESULT, RunFolder
from msda_dist.serving.card import READY
from msda_dist.serving.exporting import check_installed
from msda_dist.storage.files import locked


def adapt(request: Request, track: ProgressBar, say: Callable[[str], None]) -> bool:
    """Returns whether what the request requires is met. Without a requirement, it always is.

    Under torchrun every rank calls this. They share the features and the training.
    """
    ranks = rank_count()
    with ExitStack() as exits:

        def begin() -> tuple[Setup, list[str]]:
            _check(request)
            busy = f"Another `msda adapt` is writing to {request.out}. Wait for it."
            exits.enter_context(locked(request.out, busy))
            check_outputs(request.out)
            setup = set_up(request, ranks, track, say)
            target = Target(setup)
            for requirement in request.requirements:
                requirement.for_classes(target.classes)
            take_labels(target.sample, target.classes, request.labels, request.source, say)
            runs = names.runs_in(request.out)
            return setup, [run for run in runs if not (request.out / run / RESULT).exists()]

        setup, unfinished = on_first_rank(begin)
        for run in RUNS:
            if run == ADAPTED and run in unfinished and setup.balances:
                on_first_rank(partial(_write_guesses, setup))
            if run in unfinished:
                training.run(setup.config(run))
            Outputs(request.out, run).compute(setup.config(SOURCE_ONLY))
        if not is_first_rank():
            return True
        status = conclude(request, setup, say)["status"]
        return status == READY or not request.require


def _check(request: Request) -> None:
    for text in request.require:
        Requirement.parse(text)
    if not request.source.exists():
        raise InputError(f"{request.source} does not exist. Give the folder of all the domains.")
    if request.labels and not request.labels.is_file():
        raise InputError(f"{request.labels} does not exist. Give --labels a table.")
    names.check_usable(request.out, request.source)
    check_installed()


def _write_guesses(setup: Setup) -> None:
    """A run that has begun keeps those that it began with."""
    path = setup.out / names.GUESSES
    if not (path.exists() and RunFolder(setup.out / ADAPTED).has_progress()):
        found = Candidate(SOURCE_ONLY, Outputs(setup.out, SOURCE_ONLY)).over_the_target()
        Target(setup).write_predictions(path, *found)
