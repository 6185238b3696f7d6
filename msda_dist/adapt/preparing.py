"""All that comes before training: the shards, their problems, and the plan that a rerun keeps."""

import shlex
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from msda_dist.adapt.folder import (
    ADAPTED_RUN,
    FITS,
    GUESSES,
    PLAN,
    RUNS,
    SHARDS,
    SOURCE_ONLY_RUN,
    discard_run,
    is_source_free,
    runs_in,
)
from msda_dist.adapt.planning import Plan, describe, make_plan
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.shards import names_in, notes_on, shards_for
from msda_dist.adapt.start import start_settings, take_start
from msda_dist.adapt.stored_plan import outward_settings, read_plan
from msda_dist.config.defaults import Defaults
from msda_dist.config.schema import Config
from msda_dist.data.building.pipeline import Reading
from msda_dist.data.building.stats import class_table
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import name_key
from msda_dist.data.store import Store, open_store
from msda_dist.errors import InputError, unknown
from msda_dist.progress import ProgressBar
from msda_dist.runs.folder import RECORD, RESULT, RunFolder, differences
from msda_dist.settings import Values
from msda_dist.storage.files import PathLike
from msda_dist.storage.upgrades.adapt import remove_outputs

Say = Callable[[str], None]

_SHARDS_OF = "shards of "
_SET_BY_ADAPT = {
    "data.root": "FOLDER",
    "data.target": "--target",
    "data.protocol": "a FOLDER with only the images to adapt to",
    "run.dir": "--out",
    "data.target_labels": "--labels",
    "data.target_shots": "--labels",
    "data.target_guesses": "no guesses",
    "train.refit": "no refit, since it tries them all",
    "train.stages": "no stages, since it adds its own",
}


@dataclass(frozen=True)
class Request:
    folder: Path
    target: str
    out: Path
    overrides: Values
    gentle: bool = False
    minutes: float | None = None
    reading: Reading = field(default_factory=Reading)
    labels: Path | None = None
    more: int = 0
    start: PathLike | None = None
    """The model to adapt without any source."""
    require: tuple[str, ...] = ()
    """Each is METRIC=VALUE."""

    @property
    def requirements(self) -> list[Requirement]:
        return list(map(Requirement.parse, self.require))

    @property
    def next_command(self) -> str:
        """The command for another round, from any folder. `out` has the other settings."""
        words = ["msda", "adapt", str(self.folder.absolute()), f"--target={self.target}"]
        words += ["--out", str(self.out.absolute())]
        return shlex.join([*words, *(w for each in self.require for w in ("--require", each))])


@dataclass(frozen=True)
class Setup:
    plan: Plan
    fixed: Values
    """The keys that name the shards, the target, any start, and any place outside `out`."""
    out: Path
    balances_target: bool
    """Whether the adapted run draws the target by source-only's guesses."""
    notes: list[str]
    """Warnings about the data."""
    read: str
    """A line about the files that were read, if a build read any."""

    def config(self, run: str) -> Config:
        of_run = {"run.dir": str(self.out / run)}
        if run == ADAPTED_RUN and self.balances_target and (self.out / GUESSES).exists():
            of_run["data.target_guesses"] = str(self.out / GUESSES)
        return self.plan.config(run, self.fixed | of_run)

    @property
    def prefers_the_adapted_run(self) -> bool:
        """On frozen features a refitted classifier is safer, unless the user chose a method."""
        is_asked_for = any(key.startswith("method.") for key in self.plan.overrides)
        return is_asked_for or not self.config(SOURCE_ONLY_RUN).model.frozen


def set_up(request: Request, ranks: int, track: ProgressBar, say: Say) -> Setup:
    """Bring the shards and the plan up to date. Runs that were made from other data are removed."""
    out = request.out
    for key in request.overrides.keys() & _SET_BY_ADAPT:
        raise InputError(f"`msda adapt` sets {key} itself. Give {_SET_BY_ADAPT[key]}.")
    stored = read_plan(out, request.overrides)
    remove_outputs(out)
    has_begun = bool(stored) and RunFolder(out / runs_in(out)[0]).has_progress()
    take_start(request.start, out, has_begun)
    fixed = start_settings(out)
    _check_request(request, fixed, stored["target"] if has_begun else None)

    reading = (
        Reading(**stored.get("reading", {})) if request.reading == Reading() else request.reading
    )
    root, target, built = shards_for(
        request.folder, out, request.target, request.gentle, reading, track
    )
    store = open_store(str(root))
    fixed |= {"data.root": str(root), "data.target": target, "data.protocol": "whole"}
    fixed |= outward_settings(request.overrides)
    notes = notes_on(store, target, built, has_sources=not is_source_free(out))
    for note in notes:
        say(f"Warning: {note}")
    if built and not has_begun:  # A misread layout shows here, before any training.
        say(_images_by_class(store))

    plan, record, is_new = _plan(request, stored if has_begun else None, store, fixed, ranks, say)
    setup = Setup(plan, fixed, out, bool(record["balances"]), notes, built.read if built else "")
    _check_hold_out(setup, store)
    if is_new:
        for run in reversed(RUNS):
            discard_run(out / run)
        shutil.rmtree(out / FITS, ignore_errors=True)
    record |= {"target": target, "recipe": plan.recipe, "overrides": plan.overrides}
    record |= {"reading": asdict(reading), "defaults": plan.defaults.model_dump()}
    RunFolder(out).write(PLAN, record)
    if not (out / ADAPTED_RUN / RESULT).exists():
        say(_announcement(setup, record["minutes"], request.minutes))
    return setup


def _check_request(request: Request, of_start: Values, begun_for: str | None) -> None:
    """These checks need no shards, and so come before the build."""
    for key in request.overrides.keys() & of_start:
        raise InputError(f"With --from, the model decides {key}. Leave the key out.")
    Plan({}, request.overrides).config(ADAPTED_RUN, of_start)
    if begun_for and _keys(begun_for) != _keys(request.target):
        _refuse_another_target(request, begun_for)


def _images_by_class(store: Store) -> str:
    header, *rows = class_table(store.manifest)
    counts = [f"  {name}: {' / '.join(cells)}" for name, *cells in rows]
    return "\n".join([f"Images by class, in {' / '.join(header[1:])}:", *counts])


def _plan(
    request: Request, stored: Values | None, store: Store, fixed: Values, ranks: int, say: Say
) -> tuple[Plan, Values, bool]:
    """The plan, the fields of `plan.json` that go with it, and whether it is a new one."""
    options: Values = {"gentle": request.gentle, "minutes": request.minutes}
    overrides = request.overrides
    if stored:
        plan = _continued(stored, request, options, fixed)
        changed = _changed_domains(request.out, store, plan.config(SOURCE_ONLY_RUN, fixed))
        if not changed:
            return plan, {key: stored.get(key) for key in ("options", "minutes", "balances")}, False
        say(f"Training again, because these domains have changed: {', '.join(changed)}.")
        options, overrides = stored["options"], plan.overrides
    plan, minutes = make_plan(
        store, fixed, overrides, options["gentle"], options["minutes"], ranks, say
    )
    balances = not plan.config(ADAPTED_RUN, fixed).model.frozen
    return plan, {"options": options, "minutes": minutes, "balances": balances}, True


def _check_hold_out(setup: Setup, store: Store) -> None:
    config = setup.config(SOURCE_ONLY_RUN)
    splits = make_splits(store, config.data, config.train.seed)
    if splits.sources and not splits.validation:
        raise InputError(
            "No labelled image is held out, so the models cannot be checked. Give a source 10 "
            "images or more, or raise data.validation."
        )


def _announcement(setup: Setup, minutes: float, budget: float | None) -> str:
    least = ", the least that these settings allow" if budget and minutes > 1.1 * budget else ""
    return (
        f"{describe(setup.config(SOURCE_ONLY_RUN))} In all it should take about "
        f"{max(1, round(minutes))} minute(s){least}."
    )


def _keys(target: str) -> set[str]:
    return set(map(name_key, names_in(target)))


def _refuse_another_target(request: Request, before: str) -> None:
    """Another target is refused before a build could replace the shards."""
    root = request.folder if (request.folder / MANIFEST).exists() else request.out / SHARDS
    domains = open_store(str(root)).manifest.domains if (root / MANIFEST).exists() else {}
    if domains and not _keys(request.target) <= {key for name in domains for key in _keys(name)}:
        problem = unknown("domain", request.target, domains)
    else:
        problem = f"data.target: was {before}, is now {request.target}."
    raise InputError(
        f"--target: {problem} {request.out} was begun with other settings, for '{before}'. For "
        "another target, choose another --out."
    )


def _changed_domains(out: Path, store: Store, config: Config) -> list[str]:
    """The domains that are not those from which the runs were made, or have come or gone."""
    identity = (RunFolder(out / runs_in(out)[0]).read(RECORD) or {}).get("identity", {})
    before = {
        k.removeprefix(_SHARDS_OF): v for k, v in identity.items() if k.startswith(_SHARDS_OF)
    }
    now = make_splits(store, config.data, config.train.seed).fingerprints
    return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))


def _continued(stored: dict[str, Any], request: Request, options: Values, fixed: Values) -> Plan:
    """The stored plan, unless the request contradicts it. What it leaves out stays as it was."""
    before = Plan(stored["recipe"], stored["overrides"], Defaults.stored_in(stored))
    plan = replace(before, overrides=before.overrides | request.overrides)
    changes = differences(
        before.config(ADAPTED_RUN, fixed | {"data.target": stored["target"]}).identity(),
        plan.config(ADAPTED_RUN, fixed).identity(),
    )
    changes += [f"--{n}" for n, value in options.items() if value and value != stored["options"][n]]
    if changes:
        raise InputError(
            f"{request.out} was begun with other settings ({'; '.join(changes)}). Undo the change "
            "to continue there, or choose another --out."
        )
    return plan
