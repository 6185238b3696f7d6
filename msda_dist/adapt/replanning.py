"""Making a folder's plan: at first, after its trials, and again for a larger budget."""

import shutil
from dataclasses import replace

from msda_dist.adapt import folder
from msda_dist.adapt.budget import Budget, default_minutes, make_budget
from msda_dist.adapt.decision import Decision, final_plan
from msda_dist.adapt.folder import ADAPTED_RUN, SOURCE_ONLY_RUN
from msda_dist.adapt.setup import Say, Setup
from msda_dist.config.defaults import Defaults
from msda_dist.data.loading.splits import Splits, make_splits
from msda_dist.data.store import Store
from msda_dist.errors import InputError
from msda_dist.job.preparation import open_data
from msda_dist.progress import waiting
from msda_dist.runs.folder import RECORD, RunFolder

_REHEARSES_AGAIN = 2
"""Added time of this many times the last budget pays for new, longer trials."""
_TOO_FEW_MINUTES = "So few more minutes change nothing: they would not pay for larger images."


def new_plan(setup: Setup, store: Store, ranks: int, say: Say) -> Setup:
    """Start afresh with the setup's options. Any runs and trials in the folder are removed."""
    setup = replace(setup, defaults=Defaults.today())
    budget = _budget(setup, store, setup.stored.options.minutes, ranks, say)
    setup = _planned(setup.changed(superseded=None), budget, None, 0)
    splits = _splits(setup, store)
    if splits.sources and not splits.validation:
        raise InputError(
            "No labelled image is held out, so the models cannot be checked. Give a source 10 "
            "images or more, or raise data.validation."
        )
    for run in ADAPTED_RUN, SOURCE_ONLY_RUN, folder.EARLIER_RUN:
        folder.discard_run(setup.out / run)
    _remove(setup, folder.TRIALS, folder.FINE_TUNED, folder.FITS)
    (setup := setup.changed(fingerprints=splits.fingerprints)).save()
    say(_announcement(setup))
    return setup


def with_decision(setup: Setup, decision: Decision, say: Say) -> Setup:
    """The winner gets what is left of the budget. Only the trial that runs start from is kept."""
    assert setup.stored.budget
    (setup := _planned(setup, setup.stored.budget, decision, decision.seconds)).save()
    for trial in (setup.out / folder.TRIALS).iterdir():
        if decision.start and trial.name == decision.start.trial:
            shutil.rmtree(trial / "checkpoints", ignore_errors=True)
        elif trial.is_dir():
            shutil.rmtree(trial, ignore_errors=True)
    say(_announcement(setup))
    return setup


def budget_minutes(setup: Setup) -> float:
    """The `--minutes` that the folder's models have had, given or not."""
    splits = _splits(setup, open_data(setup.config(SOURCE_ONLY_RUN)))
    images = sum(map(len, (*splits.labelled, *splits.validation, splits.target)))
    return setup.stored.options.minutes or default_minutes(images)


def with_more_time(setup: Setup, minutes: float, ranks: int, say: Say) -> Setup | None:
    """A plan that goes on from the finished runs, or None if `minutes` would change nothing."""
    stored, config, before = setup.stored, setup.config(SOURCE_ONLY_RUN), budget_minutes(setup)
    if minutes <= before:
        return None
    if not config.model.frozen and stored.overrides.keys() & {"train.steps", "train.epochs"}:
        say("More minutes change nothing here, since you have set the length of training.")
        return None
    added = minutes if folder.is_source_free(setup.out) else minutes - before
    budget, decision = _budget(setup, open_data(config), added, ranks, say), stored.decision
    if decision and added >= _REHEARSES_AGAIN * before:
        decision = None
    if decision and decision.network not in (network.name for network in budget.networks):
        if config.model.frozen:  # Shorter trials than the last must not replace their winner.
            say(_TOO_FEW_MINUTES)
            return None
        decision = None
    first = RunFolder(setup.out / folder.runs_in(setup.out)[0]).read(RECORD) or {}
    options = stored.options.model_copy(update={"minutes": minutes})
    longer = _planned(setup.changed(options=options, superseded=first["id"]), budget, decision, 0)
    size = longer.plan.config(SOURCE_ONLY_RUN, setup.fixed).data.height_width
    if config.model.frozen and not longer.needs_trials and size <= config.data.height_width:
        say(_TOO_FEW_MINUTES)
        return None
    say(f"Going on for {added:g} more minute(s).")
    longer.save()
    set_aside_superseded(longer)
    say(_announcement(longer))
    return longer


def set_aside_superseded(setup: Setup) -> None:
    """Make room for a larger budget's runs. Its last step is what marks it as done."""
    first = setup.out / folder.runs_in(setup.out)[0]
    if (RunFolder(first).read(RECORD) or {}).get("id", "") != setup.stored.superseded:
        return
    _remove(setup, folder.FINE_TUNED, folder.FITS, *([folder.TRIALS] if setup.needs_trials else []))
    folder.discard_run(setup.out / folder.EARLIER_RUN)
    folder.discard_run(setup.out / ADAPTED_RUN)
    if first.exists():
        first.rename(setup.out / folder.EARLIER_RUN)


def _budget(setup: Setup, store: Store, minutes: float | None, ranks: int, say: Say) -> Budget:
    overrides, gentle = setup.stored.overrides, setup.stored.options.gentle
    with waiting("Planning", seconds=10):
        return make_budget(store, setup.fixed, overrides, gentle, minutes, ranks, say)


def _planned(setup: Setup, budget: Budget, decision: Decision | None, spent: float) -> Setup:
    """Until there is a decision, the first network stands in. All read the same images."""
    network = budget.network(decision.network) if decision else budget.networks[0]
    plan, seconds = final_plan(setup.plan, budget, network, decision, spent)
    return setup.changed(
        recipe=plan.recipe,
        minutes=budget.minutes_for(seconds),
        balances=not network.is_frozen,
        budget=budget,
        decision=decision,
    )


def _splits(setup: Setup, store: Store) -> Splits:
    config = setup.plan.config(SOURCE_ONLY_RUN, setup.fixed)
    return make_splits(store, config.data, config.train.seed)


def _remove(setup: Setup, *names: str) -> None:
    for name in names:
        shutil.rmtree(setup.out / name, ignore_errors=True)


def _announcement(setup: Setup) -> str:
    budget = setup.stored.budget
    assert budget
    allowed, minutes = budget.minutes_for(budget.seconds), setup.stored.minutes
    if setup.needs_trials:
        names = ", ".join(network.name for network in budget.first_networks)
        return f"The budget is {allowed:.3g} minute(s). Short trials come first, of: {names}."
    least = ", the least that these settings allow" if minutes > 1.1 * allowed else ""
    return f"{setup.description} That should take about {max(1, round(minutes))} minute(s){least}."
