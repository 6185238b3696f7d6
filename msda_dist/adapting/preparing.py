"""All that comes before training: the shards, their problems, and the plan that a rerun keeps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msda_dist.adapting.autoconfig import Plan, choose, describe
from msda_dist.adapting.folder import ADAPTED, CANDIDATES, PLAN, SHARDS
from msda_dist.config.defaults import Defaults
from msda_dist.config.schema import Config
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.building.stats import shard_stats
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import name_key
from msda_dist.data.store import Store, open_store
from msda_dist.engine.hardware import cores
from msda_dist.errors import InputError, UnknownName, unknown
from msda_dist.progress import ProgressBar
from msda_dist.runs.folder import RunFolder, differences
from msda_dist.settings import Values

_DETAILED_SIZE = 448
_FEW_IMAGES, _UNBALANCED, _MOST_SKIPPED = 10, 10, 10
_SET_BY_ADAPT = {
    "data.root": "FOLDER",
    "data.target": "--target",
    "data.protocol": "a FOLDER with only the images to adapt to",
    "run.dir": "--out",
}


@dataclass(frozen=True)
class Request:
    source: Path
    target: str
    out: Path
    overrides: Values
    gentle: bool = False
    minutes: float | None = None


@dataclass(frozen=True)
class Setup:
    store: Store
    configs: dict[str, Config]
    """Each candidate's config, by its name."""
    notes: list[str]
    """Warnings about the data."""


def set_up(request: Request, track: ProgressBar, say: Callable[[str], None]) -> Setup:
    for key in request.overrides.keys() & _SET_BY_ADAPT:
        raise InputError(f"`msda adapt` sets {key} itself. Give {_SET_BY_ADAPT[key]}.")
    Plan({}, request.overrides).config(ADAPTED, {})  # A misspelt key fails before the build.
    root, target, notes = _shards(request, track)
    store, fixed = open_store(str(root)), {"data.root": str(root), "data.target": target}
    fixed["data.protocol"] = "whole"
    for note in (notes := list(dict.fromkeys([*notes, *_problems(store, target)]))):
        say(f"Warning: {note}")

    folder, options = RunFolder(request.out), {"gentle": request.gentle, "minutes": request.minutes}
    if (stored := folder.read(PLAN)) and RunFolder(request.out / CANDIDATES[0]).has_progress():
        plan, minutes = _continued(stored, request, options, fixed), stored["minutes"]
        options = stored["options"]
    else:
        plan, minutes = choose(store, fixed, request.overrides, request.gentle, request.minutes)
    configs = {
        name: plan.config(name, fixed | {"run.dir": str(request.out / name)}) for name in CANDIDATES
    }
    if not make_splits(store, configs[ADAPTED].data, configs[ADAPTED].train.seed).validation:
        raise InputError(
            "No labelled image is held out, so the models cannot be checked. Give a source 10 "
            "images or more, or raise data.validation."
        )
    record = {"target": target, "options": options, "minutes": minutes}
    record |= {"recipe": plan.recipe, "overrides": plan.overrides}
    folder.write(PLAN, record | {"defaults": plan.defaults.model_dump()})
    beyond = request.minutes and minutes > 1.1 * request.minutes
    say(
        f"{describe(configs[ADAPTED])} In all it should take about {max(1, round(minutes))} "
        f"minute(s){', the least that these settings allow' if beyond else ''}."
    )
    return Setup(store, configs, notes)


def _shards(request: Request, track: ProgressBar) -> tuple[Path, str, list[str]]:
    """The shards' folder, their spelling of the target, and what the build had to say."""
    root, notes = request.source, []
    if not ((root / MANIFEST).is_file() and any(root.glob("*/*.idx"))):
        root = request.out / SHARDS
        is_detailed = request.gentle and not (root / MANIFEST).exists()
        try:
            built = build_shards(
                request.source,
                root,
                size=_DETAILED_SIZE if is_detailed else None,
                unlabelled=[request.target],
                workers=cores(),
                track=track,
            )
        except UnknownName as error:
            raise UnknownName("--target", error.problem) from None
        notes = [f"Skipped {line}" for line in built.skipped[:_MOST_SKIPPED]]
        if (more := len(built.skipped) - _MOST_SKIPPED) > 0:
            notes.append(f"Skipped {more:,} more unreadable files.")
        notes += built.notes
    domains = open_store(str(root)).manifest.domains
    for name in sorted(domains, key=lambda name: name != request.target):
        if name_key(name) == name_key(request.target):
            return root, name, notes
    raise InputError("--target: " + unknown("domain", request.target, domains))


def _problems(store: Store, target: str) -> Iterator[str]:
    counted = shard_stats(store)
    sources = {name: own for name, own in counted["domains"].items() if name != target}
    totals = {n: sum(own["classes"][n] for own in sources.values()) for n in counted["classes"]}
    totals = {name: count for name, count in totals.items() if count}
    if few := [name for name, count in totals.items() if count < _FEW_IMAGES]:
        yield f"{len(few):,} class(es), such as '{few[0]}', have under {_FEW_IMAGES} images."
    if totals and (ratio := max(totals.values()) / min(totals.values())) > _UNBALANCED:
        yield f"The commonest class has {ratio:,.0f} times as many images as the rarest."
    for name, own in counted["domains"].items():
        if own["repeats"]:
            yield f"{own['repeats']:,} image(s) of '{name}' repeat another's pixels."
        if name != target and not own["labelled"]:
            yield f"'{name}' has no labels and is not the target, so it is not used."
    for shared in counted["shared_images"]:
        yield f"{shared['count']:,} image(s) are in both {' and '.join(shared['between'])}."


def _continued(stored: dict[str, Any], request: Request, options: Values, fixed: Values) -> Plan:
    """The stored plan, unless the request contradicts it. What it leaves out stays as it was."""
    before = Plan(stored["recipe"], stored["overrides"], Defaults.stored_in(stored))
    plan = replace(before, overrides=before.overrides | request.overrides)
    changes = differences(
        before.config(ADAPTED, fixed | {"data.target": stored["target"]}).identity(),
        plan.config(ADAPTED, fixed).identity(),
    )
    changes += [f"--{n}" for n, value in options.items() if value and value != stored["options"][n]]
    if changes:
        raise InputError(
            f"{request.out} was begun with other settings ({'; '.join(changes)}). Undo the change "
            "to continue there, or choose another --out."
        )
    return plan
