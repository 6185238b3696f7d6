"""The steps of `msda adapt`. Each keeps its result, so that the same command continues."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from msda_dist.adapt import folder
from msda_dist.adapt.candidates import Candidate
from msda_dist.adapt.concluding import conclude
from msda_dist.adapt.fine_tuning import fine_tune
from msda_dist.adapt.folder import ADAPTED_RUN, FINE_TUNED, RUNS, SOURCE_ONLY_RUN
from msda_dist.adapt.labels import Labels, take_labels
from msda_dist.adapt.new_classes import MIN_LABELS, confirmed
from msda_dist.adapt.preparing import Request, set_up
from msda_dist.adapt.rehearsal import rehearse
from msda_dist.adapt.replanning import with_decision, with_more_time
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.setup import Say, Setup
from msda_dist.adapt.shrinking import with_limits
from msda_dist.adapt.target import Target
from msda_dist.adapt.trained_runs import load_run
from msda_dist.adapt.trials import Trials
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.world import init_distributed, rank_count
from msda_dist.errors import InputError
from msda_dist.job import training
from msda_dist.progress import ProgressBar
from msda_dist.reports import audit
from msda_dist.reports.page import REPORT
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving import exporting
from msda_dist.serving.card import READY
from msda_dist.storage import ownership
from msda_dist.storage.files import locked
from msda_dist.storage.upgrades.models import is_predictions

T = TypeVar("T")
_ON_THE_HOST = EngineSettings(device="cpu")


def adapt(request: Request, track: ProgressBar, say: Say) -> bool:
    """Returns whether what the request requires is met. Without a requirement, it always is.

    Under torchrun every rank calls this. They share the training and the passes over the images.
    """
    with ExitStack() as exits:
        # 1. Build the shards, make or read the plan, and take in any new labels.
        with init_distributed(_ON_THE_HOST) as world:
            say = say if world.rank == 0 else lambda text: None
        setup = _on_rank_zero(lambda: _begin(request, exits, track, say))
        # 2. Rehearse, and train the winner's two runs as `msda train` would.
        setup = _train(setup, say)
        if minutes := request.minutes:
            longer = _on_rank_zero(partial(with_more_time, setup, minutes, rank_count(), say))
            setup = _train(longer, say) if longer else setup
        fine_tuned = fine_tune(setup, say)
        # 3. Fit the other candidates on their outputs, choose one, judge it and export it.
        with init_distributed(setup.config(SOURCE_ONLY_RUN).engine) as world:
            runs = {
                run: load_run(setup, run, world) for run in track(RUNS, len(RUNS), "Predicting")
            }
            if fine_tuned:
                runs[FINE_TUNED] = fine_tuned.load(setup, world)
            status = world.on_rank_zero(
                lambda: conclude(request, setup, runs, say).status, is_slow=True
            )
    return status == READY or not request.require


def _on_rank_zero(work: Callable[[], T]) -> T:
    """The work has one rank's threads, because that is what a plan must time."""
    with init_distributed(_ON_THE_HOST) as world:
        return world.on_rank_zero(work, is_slow=True, borrows_threads=False)


def _begin(request: Request, exits: ExitStack, track: ProgressBar, say: Say) -> Setup:
    out = request.out
    _check_request(request)
    exits.enter_context(locked(out, f"Another `msda adapt` is writing to {out}. Wait for it."))
    ownership.check_replaceable(out / folder.PREDICTIONS, is_predictions)
    ownership.check_replaceable(out / REPORT, ownership.always)
    ownership.check_replaceable(out / folder.LABELLING_PAGE)
    audit.check_replaceable(out)
    exporting.check_replaceable(out / folder.EXPORT, set(exporting.FILES) - {SOURCE})
    setup = set_up(request, rank_count(), track, say)
    known = Target(setup).splits.classes
    setup = with_limits(setup, request.max_ms, request.max_mb, len(known))
    setup = setup.changed(
        new_classes=confirmed(request.new_classes, setup.stored.new_classes, known)
    )
    target = Target(setup)
    for requirement in request.requirements:
        requirement.for_classes(target.classes)
    take_labels(target.sample, target.classes, request.labels, request.folder, say)
    setup = _without_unlabelled_classes(setup, target, request)
    setup.save()
    return setup


def _without_unlabelled_classes(setup: Setup, target: Target, request: Request) -> Setup:
    """A new class goes once its labels are withdrawn. One that is being added must have some."""
    counts = Counter(Labels.stored(target.sample, target.classes).by_row.values())
    kept = [name for name in target.new_classes if counts[target.classes.index(name)] >= MIN_LABELS]
    for name in set(confirmed(request.new_classes, [], [*target.splits.classes, *kept])):
        raise InputError(
            f"The new class '{name}' needs {MIN_LABELS} labelled target images or more. Your "
            "labels are kept. Label more of it, and give --new-class again."
        )
    return setup.changed(new_classes=kept)


def _train(setup: Setup, say: Say) -> Setup:
    """Returns the setup with the rehearsal's decision in it."""
    out = setup.out
    if setup.needs_trials:
        decision, witnesses = rehearse(Trials(setup), say)

        def record(undecided: Setup) -> Setup:
            witnesses.write(out)
            return with_decision(undecided, decision, say)

        setup = _on_rank_zero(partial(record, setup))
    for run in _on_rank_zero(lambda: folder.unfinished_runs(out)):
        if run == ADAPTED_RUN and setup.stored.balances:
            _write_guesses(setup)
        training.run(setup.config(run), outputs_on_disk=True)
    return setup


def _check_request(request: Request) -> None:
    for text in request.require:
        Requirement.parse(text)
    if not request.folder.exists():
        raise InputError(f"{request.folder} does not exist. Give the folder of all the domains.")
    if request.labels and not request.labels.is_file():
        raise InputError(f"{request.labels} does not exist. Give --labels a table.")
    folder.check_usable(request.out, request.folder)
    exporting.check_installed()


def _write_guesses(setup: Setup) -> None:
    """Source-only's predictions, by which the adapted run draws the target's classes equally."""
    path = setup.out / folder.GUESSES
    with init_distributed(setup.config(SOURCE_ONLY_RUN).engine) as world:
        run = load_run(setup, SOURCE_ONLY_RUN, world)

        def write() -> None:
            # A run that has begun keeps the guesses that it began with.
            if not (path.exists() and RunFolder(setup.out / ADAPTED_RUN).has_progress()):
                guessing = Candidate(SOURCE_ONLY_RUN, run, run.model)
                Target(setup).write_predictions(path, guessing.predictions, guessing.confidences())

        world.on_rank_zero(write, is_slow=True)
