"""All that comes before training: the shards, their problems, and the plan that a rerun keeps."""

import shlex
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from msda_dist.adapt.folder import (
    ADAPTED_RUN,
    SHARDS,
    SOURCE_ONLY_RUN,
    has_begun,
    is_source_free,
)
from msda_dist.adapt.planning import Plan
from msda_dist.adapt.replanning import new_plan, set_aside_superseded
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.setup import Say, Setup
from msda_dist.adapt.shards import names_in, notes_on, shards_for
from msda_dist.adapt.start import start_settings, take_start
from msda_dist.adapt.stored_plan import Options, StoredPlan, outward_settings, read_plan
from msda_dist.config.defaults import Defaults
from msda_dist.data.building.corrections import Correction, read_corrections
from msda_dist.data.building.pipeline import Reading
from msda_dist.data.building.stats import class_table
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import name_key
from msda_dist.data.store import Store, open_store
from msda_dist.errors import InputError, unknown
from msda_dist.progress import ProgressBar, waiting
from msda_dist.runs.folder import differences
from msda_dist.settings import Values
from msda_dist.storage.files import PathLike
from msda_dist.storage.upgrades.adapt import remove_outputs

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
    new_classes: tuple[str, ...] = ()
    max_ms: float | None = None
    max_mb: float | None = None

    @property
    def requirements(self) -> list[Requirement]:
        return list(map(Requirement.parse, self.require))

    @property
    def next_command(self) -> str:
        """The command for another round, from any folder. `out` has the other settings."""
        words = ["msda", "adapt", str(self.folder.absolute()), f"--target={self.target}"]
        words += ["--out", str(self.out.absolute())]
        return shlex.join([*words, *(w for each in self.require for w in ("--require", each))])


def set_up(request: Request, ranks: int, track: ProgressBar, say: Say) -> Setup:
    """Bring the shards and the plan up to date. Runs that were made from other data are removed."""
    out = request.out
    for key in request.overrides.keys() & _SET_BY_ADAPT:
        raise InputError(f"`msda adapt` sets {key} itself. Give {_SET_BY_ADAPT[key]}.")
    stored, defaults = read_plan(out, request.overrides) or (None, Defaults.today())
    remove_outputs(out)
    begun = stored if has_begun(out) else None
    take_start(request.start, out, bool(begun))
    fixed = start_settings(out)
    _check_request(request, fixed, begun.target if begun else None)

    reading = (
        Reading(**stored.reading) if stored and request.reading == Reading() else request.reading
    )
    corrections = [Correction(*each) for each in (stored.corrections if stored else ())]
    corrections += _corrections_of_sources(request)
    with waiting("Preparing the images"):
        root, target, built = shards_for(
            request.folder, out, request.target, request.gentle, reading, corrections, track
        )
        store = open_store(str(root))
        notes = notes_on(store, target, built, has_sources=not is_source_free(out))
    fixed |= {"data.root": str(root), "data.target": target, "data.protocol": "whole"}
    fixed |= outward_settings(request.overrides)
    for note in notes:
        say(f"Warning: {note}")
    if built and not begun:  # A misread layout shows here, before any training.
        say(_images_by_class(store))

    options = Options(gentle=request.gentle, minutes=request.minutes)
    asked = StoredPlan(
        target=target, options=options, minutes=0, recipe={}, overrides=request.overrides
    )
    record = _continued(begun, defaults, request, fixed) if begun else asked
    latest = {(path, domain): (path, domain, label) for path, domain, label, _ in corrections}
    update = {"target": target, "reading": asdict(reading), "corrections": list(latest.values())}
    record = record.model_copy(update=update)
    if stored:
        record.new_classes, record.max_ms, record.max_mb = (
            stored.new_classes,
            stored.max_ms,
            stored.max_mb,
        )
    setup = Setup(record, defaults, fixed, out, notes, built.read if built else "")
    if begun and not (changed := _changed_domains(setup, store)):
        setup.save()
        set_aside_superseded(setup)
        return setup
    if begun:
        say(f"Training again, because these domains have changed: {', '.join(changed)}.")
    return new_plan(setup, store, ranks, say)


def _corrections_of_sources(request: Request) -> list[Correction]:
    """The rows of `--labels` whose column `domain` names another domain than the target."""
    if not request.labels or request.start or is_source_free(request.out):
        return []
    of_target = {"", name_key(request.target), *_keys(request.target)}
    return [c for c in read_corrections(request.labels) if name_key(c.domain) not in of_target]


def _check_request(request: Request, of_start: Values, begun_for: str | None) -> None:
    """These checks need no shards, and so come before the build."""
    for key in request.overrides.keys() & of_start:
        raise InputError(f"With --from, the model decides {key}. Leave the key out.")
    if of_start and (request.max_ms or request.max_mb):
        raise InputError("--max-ms and --max-mb need the sources' images, which --from lacks.")
    Plan({}, request.overrides).config(ADAPTED_RUN, of_start)
    if begun_for and _keys(begun_for) != _keys(request.target):
        _refuse_another_target(request, begun_for)


def _images_by_class(store: Store) -> str:
    header, *rows = class_table(store.manifest)
    counts = [f"  {name}: {' / '.join(cells)}" for name, *cells in rows]
    return "\n".join([f"Images by class, in {' / '.join(header[1:])}:", *counts])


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


def _changed_domains(setup: Setup, store: Store) -> list[str]:
    """The domains that are not those for which the plan was made, or have come or gone."""
    config, before = (
        setup.plan.config(SOURCE_ONLY_RUN, setup.fixed),
        setup.stored.fingerprints or {},
    )
    now = make_splits(store, config.data, config.train.seed).fingerprints
    return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))


def _continued(
    stored: StoredPlan, defaults: Defaults, request: Request, fixed: Values
) -> StoredPlan:
    """The stored plan, unless the request contradicts it. What it leaves out stays as it was."""
    before = Plan(stored.recipe, stored.overrides, defaults)
    plan = replace(before, overrides=before.overrides | request.overrides)
    changes = differences(
        before.config(ADAPTED_RUN, fixed | {"data.target": stored.target}).identity(),
        plan.config(ADAPTED_RUN, fixed).identity(),
    )
    if request.gentle and not stored.options.gentle:
        changes.append("--gentle")
    if request.minutes and request.minutes < (stored.options.minutes or 0):
        changes.append(f"--minutes {stored.options.minutes:g}, which can only be raised")
    if changes:
        raise InputError(
            f"{request.out} was begun with other settings ({'; '.join(changes)}). Undo the change "
            "to continue there, or choose another --out."
        )
    return stored.model_copy(update={"overrides": plan.overrides})
